package plain;

import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;

/** What the programs share. A line that begins with @ is for the test. */
public final class Program {
  private static long last = System.nanoTime();

  private Program() {}

  static Connection connect(String url) throws Exception {
    ConnectionFactory factory = new ConnectionFactory();
    factory.setUri(url);
    return factory.newConnection();
  }

  public static void report(String what) {
    System.out.println("@" + what);
  }

  public static synchronized void reportTimed(String what) {
    long now = System.nanoTime();
    report(what + " after " + (now - last) / 1_000_000);
    last = now;
  }

  /** The try, of three at most, at which the work on a message succeeds; or zero. */
  public static int work(String body) {
    int failures = body.equals("good") ? 0 : body.equals("flaky") ? 2 : Integer.MAX_VALUE;
    return failures < 3 ? failures + 1 : 0;
  }
}
