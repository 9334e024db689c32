package anabranch.storm;

import java.util.Map;
import java.util.SortedMap;
import java.util.TreeMap;

/** What `anabranch export` puts in a topology's configuration: counts by component and node. */
record Plan(SortedMap<String, SortedMap<String, Integer>> placement) {
    static final String KEY = "anabranch.plan";
    private static final int FORMAT = 1;

    /** Anyone who may submit a topology writes this value, so nothing about it is assumed. */
    static Plan read(Object configured) throws CannotFollow {
        Map<String, Object> plan = entries(configured, "it");
        Object format = plan.get("format");
        if (format != null && !isWhole(format, FORMAT, FORMAT)) {
            throw malformed("this scheduler reads only format " + FORMAT);
        }
        var placement = new TreeMap<String, SortedMap<String, Integer>>();
        for (var component : entries(plan.get("placement"), "its placement").entrySet()) {
            placement.put(component.getKey(), counts(component.getKey(), component.getValue()));
        }
        return new Plan(placement);
    }

    private static SortedMap<String, Integer> counts(String component, Object configured)
            throws CannotFollow {
        var counts = new TreeMap<String, Integer>();
        for (var node : entries(configured, Names.quoted(component)).entrySet()) {
            if (!isWhole(node.getValue(), 1, Integer.MAX_VALUE)) {
                throw malformed("the count of " + Names.quoted(component) + " on "
                        + Names.quoted(node.getKey()) + " must be a whole number from 1");
            }
            counts.put(node.getKey(), ((Number) node.getValue()).intValue());
        }
        return counts;
    }

    private static Map<String, Object> entries(Object value, String subject) throws CannotFollow {
        if (!(value instanceof Map<?, ?> mapping) || mapping.isEmpty()) {
            throw malformed(subject + " must be a mapping that is not empty");
        }
        var entries = new TreeMap<String, Object>();
        mapping.forEach((name, entry) -> entries.put(String.valueOf(name), entry));
        return entries;
    }

    private static boolean isWhole(Object value, int least, int most) {
        return value instanceof Number number
                && number.doubleValue() == number.intValue()
                && least <= number.intValue()
                && number.intValue() <= most;
    }

    private static CannotFollow malformed(String problem) {
        return new CannotFollow(KEY + " is malformed: " + problem);
    }
}
