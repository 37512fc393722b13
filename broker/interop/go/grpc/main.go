// Drives rocketmq-clients/golang for the scenarios.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strings"
	"time"

	mq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	protocol "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"

	"reentry/interop/driver"
)

var (
	producer mq.Producer
	consumer mq.SimpleConsumer
	received = map[string]*mq.MessageView{}
	ctx      = context.Background()
)

func config(group string) *mq.Config {
	user := credentials.SessionCredentials{AccessKey: os.Getenv("DRIVER_USER"), AccessSecret: os.Getenv("DRIVER_SECRET")}
	return &mq.Config{Endpoint: driver.Address(), ConsumerGroup: group, Credentials: &user}
}

func describe(message *mq.MessageView) map[string]any {
	return map[string]any{
		"id": message.GetMessageId(), "topic": message.GetTopic(), "body": string(message.GetBody()),
		"tag": message.GetTag(), "keys": message.GetKeys(), "properties": message.GetProperties(),
		"group": message.GetMessageGroup(), "attempt": message.GetDeliveryAttempt(),
		"offset": message.GetOffset(),
	}
}

func subscription(request driver.Request) map[string]*mq.FilterExpression {
	kind := mq.TAG
	if request.SQL {
		kind = mq.SQL92
	}
	return map[string]*mq.FilterExpression{request.Topic: mq.NewFilterExpressionWithType(request.Filter, kind)}
}

var listener = mq.WithPushMessageListener(&mq.FuncMessageListener{Consume: func(message *mq.MessageView) mq.ConsumerResult {
	if driver.Deliver(message.GetMessageId(), message.GetProperties(), describe(message)) {
		return mq.FAILURE
	}
	return mq.SUCCESS
}})

func process(message *mq.MessageView) error {
	if driver.Deliver(message.GetMessageId(), message.GetProperties(), describe(message)) {
		return errors.New(message.GetProperties()["error"])
	}
	return nil
}

// docs/reasons.md: begin

func consume(message *mq.MessageView) mq.ConsumerResult {
	if err := process(message); err != nil {
		reason := &mq.Message{Topic: "REENTRY_REASONS", Body: []byte(err.Error())}
		reason.SetTag("billing")
		reason.SetKeys(message.GetMessageId())
		if _, unsent := producer.Send(context.Background(), reason); unsent != nil {
			log.Printf("could not report %q: %v", err, unsent)
		}
		return mq.FAILURE
	}
	return mq.SUCCESS
}

// docs/reasons.md: end

var checker = mq.WithTransactionChecker(&mq.TransactionChecker{Check: func(message *mq.MessageView) mq.TransactionResolution {
	if strings.HasPrefix(string(message.GetBody()), "commit") {
		return mq.COMMIT
	}
	return mq.ROLLBACK
}})

func build(request driver.Request) *mq.Message {
	message := &mq.Message{Topic: request.Topic, Body: []byte(request.Body)}
	message.SetKeys(request.Keys...)
	for name, value := range request.Properties {
		message.AddProperty(name, value)
	}
	if request.Tag != "" {
		message.SetTag(request.Tag)
	}
	if request.Group != "" {
		message.SetMessageGroup(request.Group)
	}
	if request.Lite != "" {
		message.SetLiteTopic(request.Lite)
	}
	if request.DeliverAt != 0 {
		message.SetDelayTimestamp(time.UnixMilli(request.DeliverAt))
	}
	return message
}

func send(request driver.Request) (receipts []*mq.SendReceipt, err error) {
	switch {
	case request.Transaction != "":
		transaction := producer.BeginTransaction()
		receipts, err = producer.SendWithTransaction(ctx, build(request), transaction)
		if err == nil && request.Transaction == "commit" {
			err = transaction.Commit()
		} else if err == nil && request.Transaction == "rollback" {
			err = transaction.RollBack()
		}
	case request.Async:
		done := make(chan struct{})
		producer.SendAsync(ctx, build(request), func(_ context.Context, sent []*mq.SendReceipt, failure error) {
			receipts, err = sent, failure
			close(done)
		})
		<-done
	default:
		receipts, err = producer.Send(ctx, build(request))
	}
	return receipts, err
}

func receive(request driver.Request) (any, error) {
	messages, err := consumer.Receive(ctx, int32(request.Max), driver.Seconds(request.Lease))
	if status, ok := mq.AsErrRpcStatus(err); ok && status.GetCode() == int32(protocol.Code_MESSAGE_NOT_FOUND) {
		err = nil
	}
	described := []any{}
	for _, message := range messages {
		received[message.GetMessageId()] = message
		described = append(described, describe(message))
	}
	return described, err
}

func handle(request driver.Request) (result any, err error) {
	switch request.Op {
	case "producer":
		producer, err = driver.Start(mq.NewProducer(config(""), mq.WithTopics(request.Topics...), checker))
	case "stop_producer":
		err = producer.GracefulStop()
	case "send":
		var receipts []*mq.SendReceipt
		if receipts, err = send(request); err == nil {
			result = map[string]any{"id": receipts[0].MessageID, "recall": receipts[0].RecallHandle, "offset": receipts[0].Offset}
		}
	case "recall":
		_, err = producer.Recall(ctx, request.Topic, request.Handle)
	case "simple":
		wanted, wait := mq.WithSimpleSubscriptionExpressions(subscription(request)), driver.Seconds(request.Wait)
		consumer, err = driver.Start(mq.NewSimpleConsumer(config(request.Group), wanted, mq.WithSimpleAwaitDuration(wait)))
	case "receive":
		result, err = receive(request)
	case "ack":
		err = consumer.Ack(ctx, received[request.ID])
	case "extend":
		err = consumer.ChangeInvisibleDuration(received[request.ID], driver.Seconds(request.Lease))
	case "push":
		chosen := listener
		if request.Reasons {
			chosen = mq.WithPushMessageListener(&mq.FuncMessageListener{Consume: consume})
		}
		_, err = driver.Start(mq.NewPushConsumer(config(request.Group), mq.WithPushSubscriptionExpressions(subscription(request)), chosen))
	case "lite":
		var pusher mq.LitePushConsumer
		bound := mq.NewLitePushConsumerConfig(request.Topic, 30*time.Second)
		if pusher, err = driver.Start(mq.NewLitePushConsumer(config(request.Group), bound, listener)); err == nil {
			err = pusher.SubscribeLite(request.Lite)
		}
	default:
		panic(request.Op)
	}
	return result, err
}

func main() {
	driver.Serve(handle)
}
