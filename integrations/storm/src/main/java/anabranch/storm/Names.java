package anabranch.storm;

import java.util.Collection;
import java.util.stream.Collectors;

/** Users' names in a status, cut short so that no plan can flood the UI or the log. */
final class Names {
    private static final int MOST_LISTED = 8;
    private static final int MOST_CHARACTERS = 80;

    private Names() {}

    static String quoted(String name) {
        String shown =
                name.length() > MOST_CHARACTERS ? name.substring(0, MOST_CHARACTERS) + "..." : name;
        return "'" + shown.replaceAll("\\p{Cntrl}", "?") + "'";
    }

    static String listed(Collection<String> names) {
        String first = names.stream()
                .sorted()
                .limit(MOST_LISTED)
                .map(Names::quoted)
                .collect(Collectors.joining(", "));
        int rest = names.size() - MOST_LISTED;
        return rest > 0 ? first + " and " + rest + " more" : first;
    }
}
