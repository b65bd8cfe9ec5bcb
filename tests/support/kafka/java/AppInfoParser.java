package org.apache.kafka.common.utils;

/** The FileStream connectors of 4.3 ask this class for their version, and Kafka 4.4 has moved it. */
public final class AppInfoParser {
    public static String getVersion() {
        return "4.3.0";
    }
}
