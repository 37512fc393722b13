package spring;

import java.util.List;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.DirectExchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.ReturnedMessage;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import plain.Program;

@EnableAutoConfiguration
public class Confirms {
  @Bean
  static Declarables topology() {
    Queue queue = new Queue("correlated");
    DirectExchange exchange = new DirectExchange("orders");
    return new Declarables(queue, exchange, BindingBuilder.bind(queue).to(exchange).with("good"), new Queue("echo"));
  }

  @RabbitListener(queues = "echo")
  String echo(String text) {
    return text.toUpperCase();
  }

  public static void main(String[] arguments) throws Exception {
    String[] properties = {"spring.rabbitmq.publisher-confirm-type=correlated", "spring.rabbitmq.publisher-returns=true"};
    try (var context = Boot.start(Confirms.class, arguments[0], properties)) {
      RabbitTemplate template = context.getBean(RabbitTemplate.class);
      for (String key : List.of("good", "lost", "nowhere")) {
        CorrelationData correlation = new CorrelationData(key);
        template.convertAndSend(key.equals("nowhere") ? "no-such-exchange" : "orders", key, "order", correlation);
        boolean acked = correlation.getFuture().get().isAck();
        ReturnedMessage back = correlation.getReturned();
        Program.report(key + " acked " + acked + (back == null ? "" : " returned " + back.getReplyCode() + " " + back.getReplyText()));
      }
      Program.report("reply " + template.convertSendAndReceive("echo", "ping"));
    }
  }
}
