import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;

/** Allocates as a service does: makes records, joins and splits them, and indexes them. It takes a number of rounds. */
final class Records {
    private Records() {}

    public static void main(String[] arguments) {
        Map<String, List<String>> index = new HashMap<>();
        for (int turn = 0; turn < Integer.parseInt(arguments[0]); turn++) {
            List<String> records = new ArrayList<>();
            for (int id = 0; id < 1000; id++) {
                records.add(id + ",user " + turn + " " + id + ",new");
            }
            for (String record : String.join(";", records).split(";")) {
                String[] fields = record.split(",");
                index.put(turn % 50 + " " + fields[0], Arrays.asList(fields[1].toUpperCase(Locale.ROOT).split(" ")));
            }
        }
    }
}
