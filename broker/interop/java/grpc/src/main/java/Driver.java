import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import lines.Lines;
import lines.Request;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.impl.producer.SendReceiptImpl;
import org.apache.rocketmq.client.java.message.MessageViewImpl;

/** Drives rocketmq-client-java for the scenarios. It uses TLS, as that client does by default. */
public final class Driver {
    private final ClientServiceProvider provider = ClientServiceProvider.loadService();
    private final Map<String, MessageView> received = new HashMap<>();
    private final ClientConfiguration config;
    private Producer producer;
    private SimpleConsumer consumer;

    private Driver(String address) {
        var builder = ClientConfiguration.newBuilder().setEndpoints(address).setRequestTimeout(Duration.ofSeconds(10));
        if (System.getenv("DRIVER_USER") != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(System.getenv("DRIVER_USER"), System.getenv("DRIVER_SECRET")));
        }
        config = builder.build();
    }

    public static void main(String[] arguments) throws Exception {
        Lines.serve(new Driver(arguments[0])::handle);
    }

    private static String body(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }

    private static long offset(MessageView message) {
        return ((MessageViewImpl) message).getOffset();
    }

    private static Map<String, Object> describe(MessageView message) {
        return Map.of(
            "id", message.getMessageId().toString(), "topic", message.getTopic(), "body", body(message),
            "tag", message.getTag().orElse(""), "keys", message.getKeys(), "properties", message.getProperties(),
            "group", message.getMessageGroup().orElse(""), "attempt", message.getDeliveryAttempt(),
            "deliver_at", message.getDeliveryTimestamp().orElse(0L), "offset", offset(message));
    }

    private static ConsumeResult listen(MessageView message) {
        boolean fails = Lines.deliver(message.getMessageId().toString(), message.getProperties(), describe(message));
        return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
    }

    private static void process(MessageView message) {
        if (listen(message) == ConsumeResult.FAILURE) {
            throw Lines.errorFor(message.getProperties());
        }
    }

    private MessageListener listenerWithReasons() {
        // docs/reasons.md: begin
        MessageListener listener = message -> {
            try {
                process(message);
                return ConsumeResult.SUCCESS;
            } catch (Exception error) {
                try {
                    producer.send(provider.newMessageBuilder().setTopic("REENTRY_REASONS")
                        .setTag("billing").setKeys(message.getMessageId().toString())
                        .setBody(error.toString().getBytes(UTF_8)).build());
                } catch (Exception unsent) {
                    error.addSuppressed(unsent);
                }
                throw error;
            }
        };
        // docs/reasons.md: end
        return listener;
    }

    private static TransactionResolution check(MessageView message) {
        return body(message).startsWith("commit") ? TransactionResolution.COMMIT : TransactionResolution.ROLLBACK;
    }

    private static Map<String, FilterExpression> subscription(Request request) {
        var type = request.sql ? FilterExpressionType.SQL92 : FilterExpressionType.TAG;
        return Map.of(request.topic, new FilterExpression(request.filter, type));
    }

    private SendReceipt send(Request request) throws Exception {
        var message = provider.newMessageBuilder().setTopic(request.topic).setBody(request.body.getBytes(UTF_8));
        message.setKeys(request.keys);
        request.properties.forEach(message::addProperty);
        Optional.ofNullable(request.tag).ifPresent(message::setTag);
        Optional.ofNullable(request.group).ifPresent(message::setMessageGroup);
        Optional.ofNullable(request.lite).ifPresent(message::setLiteTopic);
        Optional.ofNullable(request.deliver_at).ifPresent(message::setDeliveryTimestamp);
        if (request.transaction == null) {
            return request.async ? producer.sendAsync(message.build()).get() : producer.send(message.build());
        }
        var transaction = producer.beginTransaction();
        var receipt = producer.send(message.build(), transaction);
        switch (request.transaction) {
            case "commit" -> transaction.commit();
            case "rollback" -> transaction.rollback();
            default -> { }
        }
        return receipt;
    }

    private Object handle(Request request) throws Exception {
        switch (request.op) {
            case "producer" -> producer = provider.newProducerBuilder().setClientConfiguration(config)
                .setTopics(request.topics).setTransactionChecker(Driver::check).build();
            case "stop_producer" -> producer.close();
            case "send" -> {
                var receipt = send(request);
                return Map.of(
                    "id", receipt.getMessageId().toString(), "recall", String.valueOf(receipt.getRecallHandle()),
                    "offset", ((SendReceiptImpl) receipt).getOffset());
            }
            case "recall" -> producer.recallMessage(request.topic, request.handle);
            case "simple" -> consumer = provider.newSimpleConsumerBuilder().setClientConfiguration(config)
                .setConsumerGroup(request.group).setSubscriptionExpressions(subscription(request))
                .setAwaitDuration(Duration.ofSeconds(request.wait)).build();
            case "receive" -> {
                List<MessageView> messages = consumer.receive(request.max, Duration.ofSeconds(request.lease));
                for (var message : messages) {
                    received.put(message.getMessageId().toString(), message);
                    // A message that was sent twice has one id, but two offsets.
                    received.put(message.getMessageId() + "@" + offset(message), message);
                }
                return messages.stream().map(Driver::describe).toList();
            }
            case "ack" -> consumer.ack(received.get(request.id));
            case "extend" -> consumer.changeInvisibleDuration(received.get(request.id), Duration.ofSeconds(request.lease));
            case "push" -> provider.newPushConsumerBuilder().setClientConfiguration(config).setConsumerGroup(request.group)
                .setSubscriptionExpressions(subscription(request))
                .setMessageListener(request.reasons ? listenerWithReasons() : Driver::listen).build();
            case "lite" -> provider.newLitePushConsumerBuilder().setClientConfiguration(config).setConsumerGroup(request.group)
                .bindTopic(request.topic).setMessageListener(Driver::listen).build().subscribeLite(request.lite);
            default -> throw new IllegalArgumentException(request.op);
        }
        return null;
    }
}
