import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Random;

/** A two-core postino from $POSTINO_BIN that keeps its port and its data across kills. */
final class Broker {
    private final int port = freePort();
    private final List<String> command = new ArrayList<>();
    private final Path log;
    private Process process;

    /** Starts one with tests/interop/postino.toml. */
    Broker(Path data) throws IOException, InterruptedException {
        this(data, Path.of("tests/interop/postino.toml"), "--standby=false");
        start();
    }

    private Broker(Path data, Path config, String flag) {
        log = data.resolveSibling(port + ".log");
        command.addAll(List.of(
                System.getenv("POSTINO_BIN"), "serve", "--config", config.toString(), "--cores", "2", flag,
                "--data-dir", data.toString(), "--listen", "127.0.0.1:" + port, "--admin-listen", "127.0.0.1:0"));
    }

    /** One with {@code --standby} that is not started yet. */
    static Broker standby(Path data, Path config) {
        return new Broker(data, config, "--standby");
    }

    String url() {
        return "amqp://127.0.0.1:" + port;
    }

    void start() throws IOException, InterruptedException {
        launch();
        awaitListening();
    }

    /** Starts it, and waits until it has found the data directory taken. */
    void standBy() throws IOException, InterruptedException {
        launch();
        for (int attempt = 0; !Files.readString(log).contains("standing by"); attempt++) {
            assertTrue(attempt < 3000 && process.isAlive(), "the broker did not stand by");
            Thread.sleep(20);
        }
    }

    private void launch() throws IOException {
        process = new ProcessBuilder(command).redirectErrorStream(true).redirectOutput(log.toFile()).start();
    }

    void awaitListening() throws IOException, InterruptedException {
        for (int attempt = 0; attempt < 3000 && process.isAlive(); attempt++) {
            try {
                new Socket("127.0.0.1", port).close();
                return;
            } catch (ConnectException notYet) {
                Thread.sleep(20);
            }
        }
        process.destroyForcibly();
        throw new IOException("the broker did not start: " + Files.readString(log));
    }

    /** Sends SIGKILL, and waits until the port is closed: the kernel can keep it open a moment longer. */
    void kill() throws IOException, InterruptedException {
        int status = process.destroyForcibly().waitFor();
        System.out.print(Files.readString(log));
        assertEquals(128 + 9, status, "the broker had ended by itself");
        for (int attempt = 0; attempt < 1000 && !isFree(port); attempt++) {
            Thread.sleep(10);
        }
    }

    /** Stays below the ephemeral range, where a client could take the port during a restart. */
    private static int freePort() {
        return new Random().ints(100, 26_000, 32_000).filter(Broker::isFree).findFirst().orElseThrow();
    }

    private static boolean isFree(int port) {
        try {
            new ServerSocket(port, 1, InetAddress.getLoopbackAddress()).close();
            return true;
        } catch (IOException taken) {
            return false;
        }
    }
}
