package plain;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;

public final class ManualAcks {
  private ManualAcks() {}

  public static void main(String[] arguments) throws Exception {
    try (Connection connection = Program.connect(arguments[0])) {
      Channel channel = connection.createChannel();
      channel.queueDeclare("work.dead", true, false, false, null);
      channel.queueDeclare("work", true, false, false, Map.of("x-dead-letter-exchange", "", "x-dead-letter-routing-key", "work.dead"));
      channel.basicConsume("work", false, (tag, delivery) -> {
        String body = new String(delivery.getBody());
        int tries = Program.work(body);
        Program.report(tries > 0 ? "acked " + body + " at try " + tries : "nacked " + body);
        if (tries > 0) {
          channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
        } else {
          channel.basicNack(delivery.getEnvelope().getDeliveryTag(), false, false);
        }
      }, tag -> {});
      CountDownLatch dead = new CountDownLatch(1);
      channel.basicConsume("work.dead", true, (tag, delivery) -> {
        Map<String, Object> headers = delivery.getProperties().getHeaders();
        Program.report("dead " + new String(delivery.getBody()) + " " + headers.get("x-first-death-reason") + " from " + headers.get("x-first-death-queue"));
        dead.countDown();
      }, tag -> {});
      for (String body : List.of("good", "flaky", "bad")) {
        channel.basicPublish("", "work", null, body.getBytes());
      }
      dead.await();
      channel.close();
      Program.report("ready " + connection.createChannel().messageCount("work"));
    }
  }
}
