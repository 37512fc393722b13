package app;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import java.util.Map;
import java.util.Objects;
import lines.Lines;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.stereotype.Component;

/** A listener of each kind, of which the property `kind` switches one on. */
final class Listeners {
    static volatile int limit;

    private Listeners() {}

    /** Reports a delivery, and throws if the message asks for that. */
    static void process(MessageExt message) {
        var keys = message.getKeys() == null ? List.of() : List.of(message.getKeys().split(" "));
        var described = Map.of(
            "id", message.getMsgId(), "topic", message.getTopic(), "body", new String(message.getBody(), UTF_8),
            "tag", Objects.toString(message.getTags(), ""), "keys", keys, "properties", message.getProperties(),
            "attempt", message.getReconsumeTimes() + 1, "queue", message.getQueueId());
        if (Lines.deliver(message.getMsgId(), message.getProperties(), described)) {
            throw Lines.errorFor(message.getProperties());
        }
    }

    abstract static class Reporting implements RocketMQListener<MessageExt>, RocketMQPushConsumerLifecycleListener {
        @Override
        public void prepareStart(DefaultMQPushConsumer consumer) {
            consumer.setMaxReconsumeTimes(limit);
            consumer.setMqClientApiTimeout(Lines.PATIENCE_MILLIS);
        }

        @Override
        public void onMessage(MessageExt message) {
            process(message);
        }
    }

    @Component
    @ConditionalOnProperty(name = "kind", havingValue = "plain")
    @RocketMQMessageListener(consumerGroup = "${group}", topic = "${topic}", selectorExpression = "${filter}", tlsEnable = "${tls}")
    static class Plain extends Reporting {}

    @Component
    @ConditionalOnProperty(name = "kind", havingValue = "sql")
    @RocketMQMessageListener(consumerGroup = "${group}", topic = "${topic}", selectorExpression = "${filter}", selectorType = SelectorType.SQL92)
    static class Sql extends Reporting {}

    @Component
    @ConditionalOnProperty(name = "kind", havingValue = "orderly")
    @RocketMQMessageListener(consumerGroup = "${group}", topic = "${topic}", consumeMode = ConsumeMode.ORDERLY)
    static class Orderly extends Reporting {}

    @Component
    @ConditionalOnProperty(name = "kind", havingValue = "broadcast")
    @RocketMQMessageListener(consumerGroup = "${group}", topic = "${topic}", messageModel = MessageModel.BROADCASTING)
    static class Broadcast extends Reporting {}

    @Component
    @ConditionalOnProperty(name = "kind", havingValue = "replying")
    @RocketMQMessageListener(consumerGroup = "${group}", topic = "${topic}")
    static class Replying implements RocketMQReplyListener<String, String> {
        @Override
        public String onMessage(String question) {
            return "re: " + question;
        }
    }
}
