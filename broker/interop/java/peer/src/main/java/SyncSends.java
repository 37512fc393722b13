import java.util.Collections;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadLocalRandom;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Sync sends of 1 KiB from 64 threads: for some seconds to warm up, and then for some to be measured. */
public final class SyncSends {
    private static final int THREADS = 64;
    private static final int DIFFERENT_BODIES = 8192;
    private static final String TOPIC = "sync-sends";

    private SyncSends() {}

    private static long send(DefaultMQProducer producer, double seconds) throws Exception {
        var bodies = new byte[DIFFERENT_BODIES][1024];
        var random = new Random(1);
        for (var body : bodies) {
            random.nextBytes(body);
        }
        long end = System.nanoTime() + (long) (seconds * 1e9);
        Callable<Long> sender = () -> {
            long sent = 0;
            while (System.nanoTime() < end) {
                var body = bodies[ThreadLocalRandom.current().nextInt(DIFFERENT_BODIES)];
                sent += producer.send(new Message(TOPIC, body)).getSendStatus() == SendStatus.SEND_OK ? 1 : 0;
            }
            return sent;
        };
        var pool = Executors.newFixedThreadPool(THREADS);
        long sent = 0;
        for (var result : pool.invokeAll(Collections.nCopies(THREADS, sender))) {
            sent += result.get();
        }
        pool.shutdown();
        return sent;
    }

    /** Says when the measured part begins, and then how many it sent. */
    @SuppressWarnings("deprecation")
    public static void main(String[] arguments) throws Exception {
        var producer = new DefaultMQProducer("bench");
        producer.setNamesrvAddr("127.0.0.1:9876");
        producer.setSendMsgTimeout(20_000);
        producer.start();
        long before = send(producer, Double.parseDouble(arguments[0]));
        System.out.println("@warm");
        long sent = send(producer, Double.parseDouble(arguments[1]));
        System.out.println("@" + sent);
        long stored = 0;
        for (var queue : producer.fetchPublishMessageQueues(TOPIC)) {
            stored += producer.maxOffset(queue);
        }
        System.exit(stored >= before + sent ? 0 : 1);
    }
}
