import static java.nio.charset.StandardCharsets.UTF_8;
import static java.time.temporal.ChronoUnit.DAYS;
import static java.time.temporal.ChronoUnit.MONTHS;
import static java.time.temporal.ChronoUnit.NANOS;
import static java.time.temporal.ChronoUnit.SECONDS;

import com.google.gson.Gson;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.math.BigDecimal;
import java.math.BigInteger;
import java.sql.Array;
import java.sql.Date;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Time;
import java.sql.Timestamp;
import java.sql.Types;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.time.ZoneOffset;
import java.time.temporal.TemporalAmount;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.StringJoiner;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Stream;

/** Calls Java methods for jdbc.py: one JSON request on each line in, one reply on each line out. */
public final class Bridge {
  private final Gson gson = new Gson();
  private final Map<Integer, Object> objects = new ConcurrentHashMap<>();
  private final AtomicInteger handles = new AtomicInteger();

  public static void main(String[] args) throws IOException {
    PrintStream replies = new PrintStream(System.out, true, UTF_8);
    System.setOut(System.err); // Drivers log to standard output.
    Bridge bridge = new Bridge();
    ExecutorService threads = Executors.newCachedThreadPool();
    try (BufferedReader requests = new BufferedReader(new InputStreamReader(System.in, UTF_8))) {
      requests.lines().forEach(line -> threads.execute(() -> replies.println(bridge.reply(line))));
    }
    System.exit(0);
  }

  private String reply(String line) {
    JsonObject request = gson.fromJson(line, JsonObject.class);
    try {
      return gson.toJson(Map.of("id", request.get("id"), "result", gson.toJsonTree(run(request))));
    } catch (Throwable thrown) {
      StringJoiner causes = new StringJoiner(": ");
      Throwable cause = thrown instanceof InvocationTargetException ? thrown.getCause() : thrown;
      for (; cause != null; cause = cause.getCause()) {
        causes.add(cause.toString());
      }
      return gson.toJson(Map.of("id", request.get("id"), "error", causes.toString()));
    }
  }

  private Object run(JsonObject request) throws Exception {
    JsonElement name = request.get("target");
    Object target =
        name.getAsJsonPrimitive().isString()
            ? Class.forName(name.getAsString())
            : objects.get(name.getAsInt());
    return switch (request.get("op").getAsString()) {
      case "rows" -> rows((ResultSet) target, request.get("limit").getAsInt());
      case "drain" -> drain((ResultSet) target);
      case "batch" -> batch((PreparedStatement) target, request.getAsJsonArray("rows"));
      case "methods" ->
          Arrays.stream(((Class<?>) target).getDeclaredMethods()).map(Bridge::signature).toList();
      default ->
          call(target, request.get("method").getAsString(), request.getAsJsonArray("arguments"));
    };
  }

  private static List<String> signature(Method method) {
    Stream<String> types = Arrays.stream(method.getParameterTypes()).map(Class::getSimpleName);
    return Stream.concat(Stream.of(method.getName()), types).toList();
  }

  private Object call(Object target, String name, JsonArray json) throws Exception {
    Class<?> type = target instanceof Class<?> named ? named : target.getClass();
    if (name.equals("new")) {
      return handle(type.getConstructor().newInstance());
    }
    Object[] arguments = json.asList().stream().map(this::decode).toArray();
    IllegalArgumentException mismatch = new IllegalArgumentException("no method " + name);
    for (Method method : publicMethods(type).filter(each -> each.getName().equals(name)).toList()) {
      try {
        Object result = method.invoke(target, arguments);
        boolean isObject = result instanceof java.sql.Wrapper || result instanceof Properties;
        return isObject ? handle(result) : encode(result);
      } catch (IllegalArgumentException wrongOverload) {
        mismatch = wrongOverload;
      }
    }
    throw mismatch;
  }

  /** A driver's classes may be private, and can then be called only through what they implement. */
  private static Stream<Method> publicMethods(Class<?> type) {
    if (type == null) {
      return Stream.of();
    }
    Stream<Method> own =
        Arrays.stream(type.getDeclaredMethods())
            .filter(each -> Modifier.isPublic(type.getModifiers() & each.getModifiers()));
    Stream<Class<?>> parents =
        Stream.concat(Arrays.stream(type.getInterfaces()), Stream.of(type.getSuperclass()));
    return Stream.concat(own, parents.flatMap(Bridge::publicMethods));
  }

  private Object handle(Object object) {
    int handle = handles.incrementAndGet();
    objects.put(handle, object);
    return Map.of("object", handle);
  }

  private static List<Object> rows(ResultSet result, int limit) throws SQLException {
    List<Object> rows = new ArrayList<>();
    while (rows.size() < limit && result.next()) {
      Object[] row = new Object[result.getMetaData().getColumnCount()];
      for (int column = 0; column < row.length; column++) {
        row[column] = encode(cell(result, column + 1));
      }
      rows.add(row);
    }
    return rows;
  }

  private static Object cell(ResultSet result, int column) throws SQLException {
    return result.getMetaData().getColumnType(column) == Types.TIMESTAMP_WITH_TIMEZONE
        ? result.getObject(column, OffsetDateTime.class)
        : result.getObject(column);
  }

  private static long drain(ResultSet result) throws SQLException {
    long rows = 0;
    while (result.next()) {
      rows++;
    }
    return rows;
  }

  private int[] batch(PreparedStatement statement, JsonArray rows) throws SQLException {
    for (JsonElement row : rows) {
      int index = 0;
      for (JsonElement value : row.getAsJsonArray()) {
        statement.setObject(++index, decode(value));
      }
      statement.addBatch();
    }
    return statement.executeBatch();
  }

  private Object decode(JsonElement json) {
    if (json.isJsonNull()) {
      return null;
    } else if (json.isJsonArray()) {
      return gson.fromJson(json, String[].class);
    } else if (json.isJsonObject()) {
      Map.Entry<String, JsonElement> tagged = json.getAsJsonObject().entrySet().iterator().next();
      return decode(tagged.getKey(), tagged.getValue());
    } else if (json.getAsJsonPrimitive().isNumber()) {
      BigInteger number = json.getAsBigInteger();
      return number.bitLength() < 32
          ? (Object) number.intValue()
          : (Object) number.longValueExact();
    }
    return json.getAsJsonPrimitive().isBoolean() ? json.getAsBoolean() : json.getAsString();
  }

  private Object decode(String tag, JsonElement value) {
    return switch (tag) {
      case "float" -> Double.valueOf(value.getAsString());
      case "decimal" -> value.getAsBigDecimal();
      case "bytes" -> HexFormat.of().parseHex(value.getAsString());
      case "date" -> Date.valueOf(LocalDate.ofEpochDay(value.getAsLong()));
      case "time" -> new Time(value.getAsLong() / 1_000_000);
      case "timestamp" -> {
        long[] parts = gson.fromJson(value, long[].class);
        yield Timestamp.from(Instant.ofEpochSecond(parts[0], parts[1]));
      }
      default -> objects.get(value.getAsInt());
    };
  }

  private static Object encode(Object value) throws SQLException {
    if (value instanceof Float || value instanceof Double) {
      return Map.of("float", Double.toString(((Number) value).doubleValue()));
    } else if (value instanceof BigDecimal decimal) {
      return Map.of("decimal", decimal.toString());
    } else if (value == null || value instanceof Boolean || value instanceof Number) {
      return value;
    } else if (value instanceof byte[] bytes) {
      return Map.of("bytes", HexFormat.of().formatHex(bytes));
    } else if (value instanceof Date date) {
      return Map.of("date", date.toLocalDate().toEpochDay());
    } else if (value instanceof Time time) {
      return Map.of("time", time.getTime() * 1_000_000);
    } else if (value instanceof Timestamp timestamp) {
      return encode(timestamp.toLocalDateTime());
    } else if (value instanceof LocalDateTime moment) {
      return Map.of("timestamp", List.of(moment.toEpochSecond(ZoneOffset.UTC), moment.getNano()));
    } else if (value instanceof OffsetDateTime moment) {
      return encode(LocalDateTime.ofInstant(moment.toInstant(), ZoneOffset.UTC));
    } else if (value instanceof TemporalAmount span) {
      return Map.of("interval", Stream.of(MONTHS, DAYS, SECONDS, NANOS).map(span::get).toList());
    } else if (value instanceof Array array) {
      return encode(array.getArray());
    } else if (value instanceof List<?> list) {
      return encode(list.toArray());
    } else if (value instanceof Map<?, ?> map) {
      return Map.of("map", encode(map.entrySet().toArray()));
    } else if (value instanceof Map.Entry<?, ?> entry) {
      return encode(new Object[] {entry.getKey(), entry.getValue()});
    } else if (value.getClass().isArray()) {
      Object[] items = new Object[java.lang.reflect.Array.getLength(value)];
      for (int index = 0; index < items.length; index++) {
        items[index] = encode(java.lang.reflect.Array.get(value, index));
      }
      return items;
    }
    return value.toString();
  }
}
