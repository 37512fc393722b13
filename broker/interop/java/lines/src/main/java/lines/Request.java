package lines;

import java.util.List;
import java.util.Map;

/** Has the fields of every operation. */
public final class Request {
    public String op, id, topic, body, tag, group, lite, transaction, handle, filter, compression, namespace;
    public String[] topics = {}, keys = {};
    public List<String> batch;
    public Map<String, String> properties = Map.of();
    public Long deliver_at;
    public Integer queue, level, limit, timeout;
    public boolean async, oneway, ask, sql, orderly, broadcast, pop, tls, vip, trace, reasons, failing;
    public int max, lease, wait;

    private Request() {}
}
