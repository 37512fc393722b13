package app;

import static app.Listeners.process;

import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.springframework.beans.factory.annotation.Autowired;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** A listener that tells the broker why it has failed. */
@ConditionalOnProperty(name = "kind", havingValue = "reasons")
// docs/reasons.md: begin
@Component
@RocketMQMessageListener(consumerGroup = "billing", topic = "orders")
class BillingListener implements RocketMQListener<MessageExt> {
    @Autowired
    private RocketMQTemplate template;

    @Override
    public void onMessage(MessageExt message) {
        try {
            process(message);
        } catch (Exception error) {
            try {
                template.syncSend("REENTRY_REASONS:billing", MessageBuilder
                    .withPayload(error.toString()).setHeader("KEYS", message.getMsgId()).build());
            } catch (Exception unsent) {
                error.addSuppressed(unsent);
            }
            throw error;
        }
    }
}
// docs/reasons.md: end
