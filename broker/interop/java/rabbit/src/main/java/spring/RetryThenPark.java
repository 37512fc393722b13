package spring;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarable;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import plain.Program;

@EnableAutoConfiguration
public class RetryThenPark {
  private static final CountDownLatch PARKED = new CountDownLatch(1);

  private final RabbitTemplate template;

  RetryThenPark(RabbitTemplate template) {
    this.template = template;
  }

  @Bean
  static Declarables topology() {
    List<Declarable> all = new ArrayList<>();
    for (String stage : List.of("normal", "retry", "filed")) {
      QueueBuilder builder = QueueBuilder.durable("queue@" + stage);
      Queue queue = (stage.equals("retry") ? builder.ttl(10000).deadLetterExchange("exchange@normal") : builder).build();
      TopicExchange exchange = new TopicExchange("exchange@" + stage);
      all.addAll(List.of(queue, exchange, BindingBuilder.bind(queue).to(exchange).with("order.#")));
    }
    return new Declarables(all);
  }

  @RabbitListener(queues = "queue@normal")
  void fail(Message message) {
    List<Map<String, ?>> deaths = message.getMessageProperties().getXDeathHeader();
    long count = deaths == null ? 0 : (Long) deaths.get(0).get("count");
    Program.reportTimed("count " + count);
    template.send(count >= 3 ? "exchange@filed" : "exchange@retry", message.getMessageProperties().getReceivedRoutingKey(), message);
  }

  @RabbitListener(queues = "queue@filed")
  void park(String body) {
    Program.reportTimed("parked " + body);
    PARKED.countDown();
  }

  public static void main(String[] arguments) throws Exception {
    try (var context = Boot.start(RetryThenPark.class, arguments[0])) {
      context.getBean(RabbitTemplate.class).convertAndSend("exchange@normal", "order.paid", "order 7");
      PARKED.await(45, TimeUnit.SECONDS);
    }
  }
}
