// pushidx from JDBC.  It connects over TCP, as PGHOST and its kin say.
//
//     java -cp postgresql.jar WithJdbc.java follow TENANT STATUS
//         prints the orders whenever they change
//     java -cp postgresql.jar WithJdbc.java nearest LANG K
//         prints K ids for each vector on standard input

import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Scanner;
import java.util.function.Consumer;
import java.util.stream.Collectors;

public class WithJdbc {
    static final String ORDERS = """
        SELECT id, status, amount FROM orders WHERE tenant_id = $1 AND status = $2
        ORDER BY amount DESC, id""";

    record Row(double rank, String json) {}

    /** Shows the orders, as JSON and largest first, at each boundary. */
    static void follow(Connection conn, int tenant, String status, Consumer<List<String>> show)
            throws SQLException {
        try (var subscribe = conn.prepareStatement("SELECT pushidx.subscribe_query(?, ?)")) {
            subscribe.setString(1, ORDERS);
            subscribe.setObject(2, new String[] {String.valueOf(tenant), status});
            subscribe.execute();
        }
        var rows = new HashMap<String, Row>();
        var ready = false;
        try (var receive = conn.prepareStatement("""
                SELECT op, cause, key, rank, new, last_in_xact
                FROM pushidx.receive(timeout => ?::interval)""")) {
            receive.setString(1, Duration.ofSeconds(30).toString());
            while (true) {
                try (var event = receive.executeQuery()) {
                    while (event.next()) {
                        String key = event.getString("key");
                        switch (event.getString("op")) {
                            case "add", "edit" -> rows.put(key,
                                new Row(event.getDouble("rank"), event.getString("new")));
                            case "remove" -> rows.remove(key);
                            case "ready" -> ready |= event.getString("cause") == null;
                            case "reset" -> { rows.clear(); ready = false; }
                            case "end" -> { return; }
                        }
                        if (ready && event.getBoolean("last_in_xact")) {
                            show.accept(rows.values().stream()
                                .sorted(Comparator.comparingDouble(Row::rank))
                                .map(Row::json).toList());
                        }
                    }
                }
            }
        }
    }

    static List<Long> nearest(Connection conn, String lang, float[] vector, int k)
            throws SQLException {
        try (var search = conn.prepareStatement(
                "SELECT id FROM docs WHERE lang = ? ORDER BY embedding <=> ? LIMIT ?")) {
            search.setString(1, lang);
            search.setObject(2, vector);
            search.setInt(3, k);
            var ids = new ArrayList<Long>();
            for (var row = search.executeQuery(); row.next();) ids.add(row.getLong("id"));
            return ids;
        }
    }

    static float[] parse(String line) {
        String[] words = line.trim().split("\\s+");
        var vector = new float[words.length];
        for (int i = 0; i < words.length; i++) vector[i] = Float.parseFloat(words[i]);
        return vector;
    }

    public static void main(String[] args) throws SQLException {
        var env = System.getenv();
        String url = "jdbc:postgresql://%s:%s/%s".formatted(env.getOrDefault("PGHOST", "localhost"),
            env.getOrDefault("PGPORT", "5432"), env.getOrDefault("PGDATABASE", ""));
        String user = env.getOrDefault("PGUSER", System.getProperty("user.name"));
        try (var conn = DriverManager.getConnection(url, user, env.get("PGPASSWORD"))) {
            if (args[0].equals("follow")) {
                follow(conn, Integer.parseInt(args[1]), args[2], System.out::println);
                return;
            }
            for (var input = new Scanner(System.in); input.hasNextLine();) {
                float[] vector = parse(input.nextLine());
                System.out.println(nearest(conn, args[1], vector, Integer.parseInt(args[2]))
                    .stream().map(String::valueOf).collect(Collectors.joining(" ")));
            }
        }
    }
}
