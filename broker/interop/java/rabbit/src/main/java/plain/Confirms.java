package plain;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConfirmCallback;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.Return;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.atomic.AtomicInteger;

public final class Confirms {
  private static final ConcurrentSkipListSet<Long> OUTSTANDING = new ConcurrentSkipListSet<>();
  private static final AtomicInteger UNKNOWN = new AtomicInteger();

  private Confirms() {}

  private static ConfirmCallback counting(AtomicInteger count) {
    return (tag, multiple) -> {
      UNKNOWN.addAndGet(OUTSTANDING.contains(tag) ? 0 : 1);
      var covered = OUTSTANDING.subSet(multiple ? 0 : tag, true, tag, true);
      count.addAndGet(covered.size());
      covered.clear();
    };
  }

  public static void main(String[] arguments) throws Exception {
    try (Connection connection = Program.connect(arguments[0])) {
      Channel channel = connection.createChannel();
      channel.exchangeDeclare("orders", "direct", true);
      channel.queueDeclare("confirmed", true, false, false, null);
      channel.queueBind("confirmed", "orders", "paid");
      channel.confirmSelect();
      channel.basicPublish("orders", "paid", MessageProperties.PERSISTENT_BASIC, "first".getBytes());
      Program.report("waited " + channel.waitForConfirms(10_000));

      AtomicInteger confirmed = new AtomicInteger();
      AtomicInteger nacked = new AtomicInteger();
      channel.addConfirmListener(counting(confirmed), counting(nacked));
      for (int n = 0; n < 1000; n++) {
        OUTSTANDING.add(channel.getNextPublishSeqNo());
        channel.basicPublish("orders", "paid", MessageProperties.PERSISTENT_BASIC, ("order " + n).getBytes());
      }
      channel.waitForConfirmsOrDie(30_000);
      Program.report("confirmed " + confirmed + " nacked " + nacked + " unknown " + UNKNOWN);

      CompletableFuture<Return> returned = new CompletableFuture<>();
      channel.addReturnListener(returned::complete);
      channel.basicPublish("orders", "unbound", true, null, "lost".getBytes());
      Return back = returned.get();
      Program.report("returned " + back.getReplyCode() + " " + back.getReplyText() + " " + new String(back.getBody()));
      Program.report("stored " + channel.queueDelete("confirmed").getMessageCount());
    }
  }
}
