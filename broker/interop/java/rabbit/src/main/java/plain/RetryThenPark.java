package plain;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.MessageProperties;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;

public final class RetryThenPark {
  private RetryThenPark() {}

  private static long deaths(Map<String, Object> headers) {
    if (headers == null || !(headers.get("x-death") instanceof List<?> deaths)) {
      return 0;
    }
    return (Long) ((Map<?, ?>) deaths.get(0)).get("count");
  }

  public static void main(String[] arguments) throws Exception {
    try (Connection connection = Program.connect(arguments[0])) {
      Channel channel = connection.createChannel();
      Map<String, Object> delay = Map.of("x-message-ttl", 10000, "x-dead-letter-exchange", "exchange@normal");
      for (String stage : List.of("normal", "retry", "filed")) {
        channel.exchangeDeclare("exchange@" + stage, "topic", true);
        channel.queueDeclare("queue@" + stage, true, false, false, stage.equals("retry") ? delay : null);
        channel.queueBind("queue@" + stage, "exchange@" + stage, "order.#");
      }
      channel.basicConsume("queue@normal", false, (tag, delivery) -> {
        long count = deaths(delivery.getProperties().getHeaders());
        Program.reportTimed("count " + count);
        String next = count >= 3 ? "exchange@filed" : "exchange@retry";
        channel.basicPublish(next, delivery.getEnvelope().getRoutingKey(), delivery.getProperties(), delivery.getBody());
        channel.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
      }, tag -> {});
      CountDownLatch parked = new CountDownLatch(1);
      channel.basicConsume("queue@filed", true, (tag, delivery) -> {
        Program.reportTimed("parked " + new String(delivery.getBody()));
        parked.countDown();
      }, tag -> {});
      channel.basicPublish("exchange@normal", "order.paid", MessageProperties.PERSISTENT_TEXT_PLAIN, "order 7".getBytes());
      parked.await(45, TimeUnit.SECONDS);
    }
  }
}
