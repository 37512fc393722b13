// Drives rocketmq-client-go for the scenarios.
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"strconv"
	"strings"
	"time"

	mq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"

	"reentry/interop/driver"
)

var (
	sender     mq.Producer
	transactor mq.TransactionProducer
	pusher     mq.PushConsumer
	ctx        = context.Background()
	user       = primitive.Credentials{AccessKey: os.Getenv("DRIVER_USER"), SecretKey: os.Getenv("DRIVER_SECRET")}
	resolver   = func() primitive.NsResolver { return primitive.NewPassthroughResolver([]string{driver.Address()}) }
)

type transactions struct{}

func (transactions) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return map[string]primitive.LocalTransactionState{
		"commit": primitive.CommitMessageState, "rollback": primitive.RollbackMessageState, "leave": primitive.UnkonwnState,
	}[message.GetProperty("ending")]
}

func (transactions) CheckLocalTransaction(message *primitive.MessageExt) primitive.LocalTransactionState {
	if strings.HasPrefix(string(message.Body), "commit") {
		return primitive.CommitMessageState
	}
	return primitive.RollbackMessageState
}

// chooser takes the queue that a message names, and otherwise each in turn.
type chooser struct{ producer.QueueSelector }

func (c chooser) Select(message *primitive.Message, queues []*primitive.MessageQueue, last string) *primitive.MessageQueue {
	if number, err := strconv.Atoi(message.GetProperty("queue")); err == nil {
		return queues[number]
	}
	return c.QueueSelector.Select(message, queues, last)
}

func startProducers(request driver.Request) (err error) {
	options := func(group string) []producer.Option {
		return []producer.Option{
			producer.WithNsResolver(resolver()), producer.WithGroupName(group), producer.WithInstanceName(group),
			producer.WithCredentials(user), producer.WithNamespace(request.Namespace),
			producer.WithTls(request.TLS), producer.WithQueueSelector(chooser{producer.NewRoundRobinQueueSelector()}),
		}
	}
	if sender, err = driver.Start(mq.NewProducer(options(request.Group)...)); err == nil {
		transactor, err = driver.Start(mq.NewTransactionProducer(transactions{}, options(request.Group+"-tx")...))
	}
	return err
}

func build(request driver.Request, body string) *primitive.Message {
	message := primitive.NewMessage(request.Topic, []byte(body)).WithTag(request.Tag).WithKeys(request.Keys)
	for name, value := range request.Properties {
		message.WithProperty(name, value)
	}
	message.WithProperty("ending", request.Transaction)
	if request.Queue != nil {
		message.WithProperty("queue", strconv.Itoa(*request.Queue))
	}
	if request.Level != 0 {
		message.WithDelayTimeLevel(request.Level)
	}
	if request.DeliverAt != 0 {
		message.WithProperty("TIMER_DELIVER_MS", strconv.FormatInt(request.DeliverAt, 10))
	}
	return message
}

func send(request driver.Request) (any, error) {
	var result *primitive.SendResult
	var err error
	switch message := build(request, request.Body); {
	case request.Ask:
		reply, err := sender.Request(ctx, 30*time.Second, message)
		if err != nil {
			return nil, err
		}
		return string(reply.Body), nil
	case request.Oneway:
		return nil, sender.SendOneWay(ctx, message)
	case request.Batch != nil:
		var batch []*primitive.Message
		for _, body := range request.Batch {
			batch = append(batch, build(request, body))
		}
		result, err = sender.SendSync(ctx, batch...)
	case request.Transaction != "":
		var sent *primitive.TransactionSendResult
		if sent, err = transactor.SendMessageInTransaction(ctx, message); err == nil {
			result = sent.SendResult
		}
	case request.Async:
		done := make(chan error, 1)
		err = sender.SendAsync(ctx, func(_ context.Context, sent *primitive.SendResult, failure error) {
			result = sent
			done <- failure
		}, message)
		if err == nil {
			err = <-done
		}
	default:
		result, err = sender.SendSync(ctx, message)
	}
	if err != nil {
		return nil, err
	}
	return map[string]any{
		"id": result.MsgID, "offset_id": result.OffsetMsgID, "queue": result.MessageQueue.QueueId, "offset": result.QueueOffset,
	}, nil
}

func fails(message *primitive.MessageExt) bool {
	if consumer.GetReplyToClient(message) != "" {
		if reply, err := consumer.CreateReplyMessage(message, nil); err == nil {
			// CreateReplyMessage drops the body that it is given.
			reply.Body = append([]byte("re: "), message.Body...)
			_, _ = sender.SendSync(ctx, reply)
		}
	}
	return driver.Deliver(message.MsgId, message.GetProperties(), map[string]any{
		"id": message.MsgId, "topic": message.Topic, "body": string(message.Body), "tag": message.GetTags(),
		"keys": strings.Fields(message.GetKeys()), "properties": message.GetProperties(),
		"attempt": message.ReconsumeTimes + 1, "queue": message.Queue.QueueId, "offset": message.QueueOffset,
	})
}

func process(message *primitive.MessageExt) error {
	if fails(message) {
		return errors.New(message.GetProperty("error"))
	}
	return nil
}

// docs/reasons.md: begin

func consume(ctx context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	for _, message := range messages {
		if err := process(message); err != nil {
			reason := primitive.NewMessage("REENTRY_REASONS", []byte(err.Error()))
			reason.WithTag("billing").WithKeys([]string{message.MsgId})
			if _, unsent := sender.SendSync(ctx, reason); unsent != nil {
				log.Printf("could not report %q: %v", err, unsent)
			}
			return consumer.ConsumeRetryLater, nil
		}
	}
	return consumer.ConsumeSuccess, nil
}

// docs/reasons.md: end

func push(request driver.Request) (err error) {
	options := []consumer.Option{
		consumer.WithNsResolver(resolver()), consumer.WithGroupName(request.Group), consumer.WithCredentials(user),
		consumer.WithConsumerOrder(request.Orderly), consumer.WithTls(request.TLS), consumer.WithNamespace(request.Namespace),
	}
	if request.Broadcast {
		options = append(options, consumer.WithConsumerModel(consumer.BroadCasting))
	}
	if request.Limit != nil {
		options = append(options, consumer.WithMaxReconsumeTimes(int32(*request.Limit)))
	}
	selector, failure := consumer.MessageSelector{Type: consumer.TAG, Expression: request.Filter}, consumer.ConsumeRetryLater
	if request.SQL {
		selector.Type = consumer.SQL92
	}
	if request.Orderly {
		failure = consumer.SuspendCurrentQueueAMoment
	}
	listener := func(_ context.Context, messages ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
		if fails(messages[0]) {
			return failure, nil
		}
		return consumer.ConsumeSuccess, nil
	}
	if request.Reasons {
		listener = consume
	}
	if pusher, err = mq.NewPushConsumer(options...); err == nil {
		err = pusher.Subscribe(request.Topic, selector, listener)
	}
	_, err = driver.Start(pusher, err)
	return err
}

func main() {
	rlog.SetLogLevel("error")
	driver.Serve(func(request driver.Request) (any, error) {
		switch request.Op {
		case "producer":
			return nil, startProducers(request)
		case "stop_producer":
			return nil, sender.Shutdown()
		case "send":
			return send(request)
		case "push":
			return nil, push(request)
		case "close":
			return nil, pusher.Shutdown()
		}
		panic(request.Op)
	})
}
