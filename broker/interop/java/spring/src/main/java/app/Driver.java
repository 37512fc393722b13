package app;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.CompletableFuture;
import lines.Lines;
import lines.Request;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.DefaultRocketMQListenerContainer;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;
import org.springframework.stereotype.Component;

/** Drives rocketmq-spring-boot-starter for the scenarios. Each producer or consumer is an application. */
@SpringBootApplication(proxyBeanMethods = false)
public final class Driver {
    private static String nameServer;
    private static RocketMQTemplate template;
    private static ConfigurableApplicationContext consumer;

    @RocketMQTransactionListener
    @ConditionalOnProperty("rocketmq.producer.group")
    static class Transactions implements RocketMQLocalTransactionListener {
        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object ending) {
            return RocketMQLocalTransactionState.valueOf(ending.equals("leave") ? "UNKNOWN" : ending.toString().toUpperCase());
        }

        @Override
        @SuppressWarnings("rawtypes")
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            boolean commits = new String((byte[]) message.getPayload(), UTF_8).startsWith("commit");
            return commits ? RocketMQLocalTransactionState.COMMIT : RocketMQLocalTransactionState.ROLLBACK;
        }
    }

    /** The starter has no property for it. */
    @Component
    static class Patience implements BeanPostProcessor {
        @Override
        public Object postProcessAfterInitialization(Object bean, String name) {
            if (bean instanceof ClientConfig client) {
                client.setMqClientApiTimeout(Lines.PATIENCE_MILLIS);
            } else if (bean instanceof DefaultRocketMQListenerContainer container) {
                container.getConsumer().setMqClientApiTimeout(Lines.PATIENCE_MILLIS);
            }
            return bean;
        }
    }

    Driver() {}

    public static void main(String[] arguments) throws Exception {
        nameServer = arguments[0];
        Lines.serve(Driver::handle);
    }

    private static ConfigurableApplicationContext start(String... properties) {
        var arguments = new ArrayList<>(List.of("--rocketmq.name-server=" + nameServer, "--logging.level.root=off"));
        var user = System.getenv("DRIVER_USER");
        if (user != null) {
            for (var side : List.of("producer", "consumer")) {
                arguments.add("--rocketmq." + side + ".access-key=" + user);
                arguments.add("--rocketmq." + side + ".secret-key=" + System.getenv("DRIVER_SECRET"));
            }
        }
        List.of(properties).forEach(property -> arguments.add("--" + property));
        return SpringApplication.run(Driver.class, arguments.toArray(String[]::new));
    }

    private static void startListener(Request request) {
        Listeners.limit = Objects.requireNonNullElse(request.limit, -1);
        var kind = request.ask ? "replying" : request.orderly ? "orderly" : request.broadcast ? "broadcast" : request.sql ? "sql" : "plain";
        consumer = start("kind=" + kind, "group=" + request.group, "topic=" + request.topic, "filter=" + request.filter, "tls=" + request.tls);
    }

    /** This listener needs a template, so its application is the producer too. */
    private static void startListenerWithReasons(Request request) {
        var namespace = Objects.toString(request.namespace, "");
        consumer = start("kind=reasons", "rocketmq.producer.group=billing-reasons", "rocketmq.producer.send-message-timeout=20000",
            "rocketmq.producer.namespace=" + namespace, "rocketmq.consumer.namespace=" + namespace);
        template = consumer.getBean(RocketMQTemplate.class);
    }

    private static Message<String> build(Request request, String body) {
        var message = MessageBuilder.withPayload(body).copyHeaders(request.properties);
        return message.setHeader("KEYS", request.keys.length == 0 ? null : String.join(" ", request.keys)).build();
    }

    private static SendResult sendAsync(String destination, Message<String> message) throws Exception {
        var sent = new CompletableFuture<SendResult>();
        template.asyncSend(destination, message, new SendCallback() {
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

    private static Object send(Request request) throws Exception {
        var destination = request.topic + (request.tag == null ? "" : ":" + request.tag);
        var message = build(request, request.body);
        SendResult result;
        if (request.ask) {
            return template.sendAndReceive(destination, message, String.class, 30_000);
        } else if (request.oneway) {
            template.sendOneWay(destination, message);
            return null;
        } else if (request.batch != null) {
            result = template.syncSend(destination, request.batch.stream().map(body -> build(request, body)).toList());
        } else if (request.transaction != null) {
            result = template.sendMessageInTransaction(destination, message, request.transaction);
        } else if (request.queue != null) {
            template.setMessageQueueSelector((queues, sent, key) -> queues.get(Integer.parseInt((String) key)));
            result = template.syncSendOrderly(destination, message, request.queue.toString());
        } else if (request.level != null) {
            result = template.syncSend(destination, message, 20_000, request.level);
        } else if (request.deliver_at != null) {
            result = template.syncSendDeliverTimeMills(destination, message, request.deliver_at);
        } else {
            result = request.async ? sendAsync(destination, message) : template.syncSend(destination, message);
        }
        return Map.of("id", result.getMsgId());
    }

    private static Object handle(Request request) throws Exception {
        switch (request.op) {
            case "producer" -> template = start("rocketmq.producer.group=" + request.group,
                "rocketmq.producer.send-message-timeout=20000", "rocketmq.producer.tls-enable=" + request.tls).getBean(RocketMQTemplate.class);
            case "stop_producer" -> template.getProducer().shutdown();
            case "send" -> {
                return send(request);
            }
            case "push" -> {
                if (request.reasons) {
                    startListenerWithReasons(request);
                } else {
                    startListener(request);
                }
            }
            case "close" -> consumer.close();
            default -> throw new IllegalArgumentException(request.op);
        }
        return null;
    }
}
