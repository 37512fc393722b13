package lines;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.Collections;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.LockSupport;

/** Speaks the scenarios' line protocol. */
public final class Lines {
    /** What a driver does with a request. */
    public interface Handler {
        Object handle(Request request) throws Exception;
    }

    /** A new JVM on a busy machine can spend a client's usual 3 s on loading classes. */
    public static final int PATIENCE_MILLIS = 20_000;

    private static final Gson JSON = new GsonBuilder().serializeNulls().create();
    private static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    private static final Map<String, Integer> DELIVERIES = new ConcurrentHashMap<>();
    private static volatile boolean isInOutage;

    private Lines() {}

    public static void emit(String kind, Object value) {
        OUT.println("@" + JSON.toJson(Collections.singletonMap(kind, value)));
    }

    /** Reports a delivery, and says whether the listener is to fail it. */
    public static boolean deliver(String id, Map<String, String> properties, Map<String, ?> described) {
        int failures = Integer.parseInt(properties.getOrDefault("failures", "0"));
        boolean fails = DELIVERIES.merge(id, 1, Integer::sum) <= failures || isInOutage;
        var delivery = new HashMap<String, Object>(described);
        delivery.put("fails", fails);
        delivery.put("micros", ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now()));
        emit("delivery", delivery);
        LockSupport.parkNanos(Long.parseLong(properties.getOrDefault("work", "0")) * 1_000_000);
        return fails;
    }

    /** What an application throws for a message that it fails. The property `error` has the text. */
    public static RuntimeException errorFor(Map<String, String> properties) {
        var text = properties.getOrDefault("error", "failing, as the message asks");
        return properties.containsKey("invalid") ? new IllegalArgumentException(text) : new IllegalStateException(text);
    }

    private static Object answer(Request request, Handler handler) throws Exception {
        if (request.op.equals("outage")) {
            isInOutage = request.failing;
            return null;
        }
        return handler.handle(request);
    }

    /** Answers requests until standard input ends. */
    public static void serve(Handler handler) throws IOException {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                emit("ok", answer(JSON.fromJson(line, Request.class), handler));
            } catch (Exception error) {
                var causes = new StringBuilder();
                for (Throwable cause = error; cause != null; cause = cause.getCause()) {
                    causes.append(cause).append("; ");
                }
                emit("error", causes.toString());
            }
        }
        Runtime.getRuntime().halt(0);
    }
}
