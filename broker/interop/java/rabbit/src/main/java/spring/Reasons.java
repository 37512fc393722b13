package spring;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP;
import java.util.Map;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.config.RetryInterceptorBuilder;
import org.springframework.amqp.rabbit.config.SimpleRabbitListenerContainerFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.api.RabbitListenerErrorHandler;
import org.springframework.amqp.rabbit.retry.RepublishMessageRecoverer;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;

/** Two listeners that fail every message, with its body as the error. It runs until it is killed. */
@EnableAutoConfiguration
public class Reasons {
  Reasons() {}

  private static void process(String body) {
    throw new IllegalStateException(body);
  }

  // docs/reasons.md: begin
  @RabbitListener(queues = "billing", errorHandler = "reportReason")
  void bill(String order) {
    process(order);
  }

  @Bean
  static RabbitListenerErrorHandler reportReason() {
    return (message, channel, converted, error) -> {
      try {
        long tag = message.getMessageProperties().getDeliveryTag();
        var about = new AMQP.BasicProperties.Builder().headers(Map.of("x-delivery-tag", tag)).build();
        channel.basicPublish("", "REENTRY_REASONS", about, error.getCause().toString().getBytes(UTF_8));
      } catch (Exception unsent) {
        error.addSuppressed(unsent);
      }
      throw error;
    };
  }
  // docs/reasons.md: end

  /** This one knows nothing of Reentry. Spring moves what it fails to another queue. */
  @RabbitListener(queues = "shipping", containerFactory = "republishing")
  void ship(String order) {
    process(order);
  }

  @Bean
  static SimpleRabbitListenerContainerFactory republishing(ConnectionFactory connections, RabbitTemplate template) {
    var factory = new SimpleRabbitListenerContainerFactory();
    var recoverer = new RepublishMessageRecoverer(template, "", "shipping-errors");
    factory.setConnectionFactory(connections);
    factory.setAdviceChain(RetryInterceptorBuilder.stateless().maxAttempts(1).recoverer(recoverer).build());
    return factory;
  }

  public static void main(String[] arguments) {
    Boot.start(Reasons.class, arguments[0]);
  }
}
