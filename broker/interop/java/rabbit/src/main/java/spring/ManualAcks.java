package spring;

import com.rabbitmq.client.Channel;
import java.io.IOException;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import org.springframework.amqp.core.AmqpAdmin;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Bean;
import plain.Program;

@EnableAutoConfiguration
public class ManualAcks {
  private static final CountDownLatch DEAD = new CountDownLatch(1);

  @Bean
  static Declarables topology() {
    Queue work = QueueBuilder.durable("work").deadLetterExchange("").deadLetterRoutingKey("work.dead").build();
    return new Declarables(work, new Queue("work.dead"));
  }

  @RabbitListener(queues = "work")
  void work(Message message, Channel channel) throws IOException {
    String body = new String(message.getBody());
    int tries = Program.work(body);
    Program.report(tries > 0 ? "acked " + body + " at try " + tries : "nacked " + body);
    if (tries > 0) {
      channel.basicAck(message.getMessageProperties().getDeliveryTag(), false);
    } else {
      channel.basicNack(message.getMessageProperties().getDeliveryTag(), false, false);
    }
  }

  @RabbitListener(queues = "work.dead", ackMode = "AUTO")
  void bury(Message message) {
    Map<String, ?> death = message.getMessageProperties().getXDeathHeader().get(0);
    Program.report("dead " + new String(message.getBody()) + " " + death.get("reason") + " from " + death.get("queue"));
    DEAD.countDown();
  }

  public static void main(String[] arguments) throws Exception {
    try (var context = Boot.start(ManualAcks.class, arguments[0], "spring.rabbitmq.listener.simple.acknowledge-mode=manual")) {
      for (String body : List.of("good", "flaky", "bad")) {
        context.getBean(RabbitTemplate.class).convertAndSend("work", body);
      }
      DEAD.await();
      context.getBean(RabbitListenerEndpointRegistry.class).stop();
      Program.report("ready " + context.getBean(AmqpAdmin.class).getQueueInfo("work").getMessageCount());
    }
  }
}
