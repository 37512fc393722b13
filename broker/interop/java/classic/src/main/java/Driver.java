import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import lines.Lines;
import lines.Request;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Drives rocketmq-client, 4.9 or 5, for the scenarios. */
public final class Driver implements TransactionListener {
    private final String nameServer;
    private TransactionMQProducer producer;
    private DefaultMQPushConsumer pusher;
    private DefaultLitePullConsumer puller;

    private Driver(String nameServer) {
        this.nameServer = nameServer;
    }

    private static AclClientRPCHook signer() {
        var user = System.getenv("DRIVER_USER");
        return user == null ? null : new AclClientRPCHook(new SessionCredentials(user, System.getenv("DRIVER_SECRET")));
    }

    public static void main(String[] arguments) throws Exception {
        Lines.serve(new Driver(arguments[0])::handle);
    }

    @Override
    public LocalTransactionState executeLocalTransaction(Message message, Object ending) {
        return switch ((String) ending) {
            case "commit" -> LocalTransactionState.COMMIT_MESSAGE;
            case "rollback" -> LocalTransactionState.ROLLBACK_MESSAGE;
            default -> LocalTransactionState.UNKNOW;
        };
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt message) {
        return executeLocalTransaction(message, body(message).startsWith("commit") ? "commit" : "rollback");
    }

    private static String body(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    private static Map<String, Object> describe(MessageExt message) {
        var keys = message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" "));
        return Map.of(
            "id", message.getMsgId(), "topic", message.getTopic(), "body", body(message),
            "tag", Objects.toString(message.getTags(), ""), "keys", keys, "properties", message.getProperties(),
            "attempt", message.getReconsumeTimes() + 1, "queue", message.getQueueId(), "offset", message.getQueueOffset());
    }

    private boolean fails(MessageExt message) {
        if (message.getProperty("REPLY_TO_CLIENT") != null) {
            try {
                producer.send(MessageUtil.createReplyMessage(message, ("re: " + body(message)).getBytes(UTF_8)));
            } catch (Exception error) {
                throw new IllegalStateException(error);
            }
        }
        return Lines.deliver(message.getMsgId(), message.getProperties(), describe(message));
    }

    private void process(MessageExt message) {
        if (fails(message)) {
            throw Lines.errorFor(message.getProperties());
        }
    }

    private void listenAndGiveReasons(DefaultMQPushConsumer consumer) {
        // docs/reasons.md: begin
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            for (MessageExt message : messages) {
                try {
                    process(message);
                } catch (Exception error) {
                    try {
                        producer.send(new Message("REENTRY_REASONS", consumer.getConsumerGroup(),
                            message.getMsgId(), error.toString().getBytes(UTF_8)));
                    } catch (Exception unsent) {
                        error.addSuppressed(unsent);
                    }
                    throw error;
                }
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        // docs/reasons.md: end
    }

    /** Version 5 deprecates the namespace that is a prefix, which is the only kind that 4.9 has. */
    @SuppressWarnings("deprecation")
    private <C extends ClientConfig> C configured(C client, Request request) {
        Optional.ofNullable(request.namespace).ifPresent(client::setNamespace);
        client.setNamesrvAddr(nameServer);
        client.setMqClientApiTimeout(Lines.PATIENCE_MILLIS);
        client.setUseTLS(request.tls);
        client.setVipChannelEnabled(request.vip);
        return client;
    }

    private static MessageSelector selector(Request request) {
        return request.sql ? MessageSelector.bySql(request.filter) : MessageSelector.byTag(request.filter);
    }

    private static Message build(Request request, String body) {
        var message = new Message(request.topic, request.tag, String.join(" ", request.keys), body.getBytes(UTF_8));
        request.properties.forEach(message::putUserProperty);
        Optional.ofNullable(request.level).ifPresent(message::setDelayTimeLevel);
        // What setDeliverTimeMs does, which 4.9 lacks.
        Optional.ofNullable(request.deliver_at).ifPresent(at -> message.getProperties().put("TIMER_DELIVER_MS", at.toString()));
        return message;
    }

    private SendResult sendAsync(Message message) throws Exception {
        var sent = new CompletableFuture<SendResult>();
        producer.send(message, new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                sent.complete(result);
            }

            @Override
            public void onException(Throwable error) {
                sent.completeExceptionally(error);
            }
        });
        return sent.get();
    }

    private Object send(Request request) throws Exception {
        var message = build(request, request.body);
        SendResult result;
        if (request.ask) {
            return body(producer.request(message, 30_000));
        } else if (request.oneway) {
            producer.sendOneway(message);
            return null;
        } else if (request.batch != null) {
            result = producer.send(request.batch.stream().map(body -> build(request, body)).toList());
        } else if (request.transaction != null) {
            result = producer.sendMessageInTransaction(message, request.transaction);
        } else if (request.queue != null) {
            result = producer.send(message, (queues, sent, number) -> queues.get((Integer) number), request.queue);
        } else {
            result = request.async ? sendAsync(message) : producer.send(message);
        }
        return Map.of(
            "id", result.getMsgId(), "offset_id", Objects.toString(result.getOffsetMsgId(), ""),
            "recall", recallHandle(result), "queue", result.getMessageQueue().getQueueId(), "offset", result.getQueueOffset());
    }

    /** Only version 5 can recall a message. */
    private static String recallHandle(SendResult result) throws ReflectiveOperationException {
        try {
            return Objects.toString(SendResult.class.getMethod("getRecallHandle").invoke(result), "");
        } catch (NoSuchMethodException missing) {
            return "";
        }
    }

    /** This is the only constructor with a trace that both versions have. */
    @SuppressWarnings("deprecation")
    private static TransactionMQProducer newProducer(Request request) {
        return new TransactionMQProducer(null, request.group, signer(), request.trace, null);
    }

    private void push(Request request) throws Exception {
        var strategy = new AllocateMessageQueueAveragely();
        pusher = configured(new DefaultMQPushConsumer(request.group, signer(), strategy, request.trace, null), request);
        pusher.subscribe(request.topic, selector(request));
        Optional.ofNullable(request.limit).ifPresent(pusher::setMaxReconsumeTimes);
        if (request.broadcast) {
            // The two versions keep this enum in different packages, and only 5 can pop.
            pusher.setMessageModel(Enum.valueOf(pusher.getMessageModel().getDeclaringClass(), "BROADCASTING"));
        }
        if (request.pop) {
            DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(pusher, false);
        }
        if (request.reasons) {
            listenAndGiveReasons(pusher);
        } else if (request.orderly) {
            pusher.registerMessageListener((MessageListenerOrderly) (messages, context) ->
                fails(messages.get(0)) ? ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT : ConsumeOrderlyStatus.SUCCESS);
        } else {
            pusher.registerMessageListener((MessageListenerConcurrently) (messages, context) ->
                fails(messages.get(0)) ? ConsumeConcurrentlyStatus.RECONSUME_LATER : ConsumeConcurrentlyStatus.CONSUME_SUCCESS);
        }
        pusher.setAwaitTerminationMillisWhenShutdown(5000);
        pusher.start();
    }

    private Object handle(Request request) throws Exception {
        switch (request.op) {
            case "producer" -> {
                Optional.ofNullable(request.compression).ifPresent(type -> System.setProperty("rocketmq.message.compressType", type));
                producer = configured(newProducer(request), request);
                producer.setTransactionListener(this);
                producer.setSendMsgTimeout(Objects.requireNonNullElse(request.timeout, Lines.PATIENCE_MILLIS));
                producer.start();
            }
            case "stop_producer" -> producer.shutdown();
            case "send" -> {
                return send(request);
            }
            case "recall" -> {
                var recall = TransactionMQProducer.class.getMethod("recallMessage", String.class, String.class);
                return recall.invoke(producer, request.topic, request.handle);
            }
            case "push" -> push(request);
            case "simple" -> {
                puller = configured(new DefaultLitePullConsumer(request.group), request);
                puller.subscribe(request.topic, selector(request));
                puller.setPollTimeoutMillis(request.wait * 1000L);
                puller.setAutoCommit(false);
                puller.start();
            }
            case "receive" -> {
                return puller.poll().stream().map(Driver::describe).toList();
            }
            case "ack" -> puller.commit(Set.copyOf(puller.fetchMessageQueues(request.topic)), true);
            case "close" -> {
                Optional.ofNullable(pusher).ifPresent(DefaultMQPushConsumer::shutdown);
                Optional.ofNullable(puller).ifPresent(DefaultLitePullConsumer::shutdown);
            }
            default -> throw new IllegalArgumentException(request.op);
        }
        return null;
    }
}
