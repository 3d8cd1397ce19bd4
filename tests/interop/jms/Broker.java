import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.net.ConnectException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.file.Path;
import java.util.Random;

/** A two-core postino from $POSTINO_BIN that keeps its port and its data across kills. */
final class Broker {
    private final int port = freePort();
    private final Path data;
    private Process process;

    Broker(Path data) throws IOException, InterruptedException {
        this.data = data;
        start();
    }

    String url() {
        return "amqp://127.0.0.1:" + port;
    }

    void start() throws IOException, InterruptedException {
        process = new ProcessBuilder(
                        System.getenv("POSTINO_BIN"), "serve", "--config", "tests/interop/postino.toml", "--cores", "2",
                        "--data-dir", data.toString(), "--listen", "127.0.0.1:" + port, "--admin-listen", "127.0.0.1:0")
                .inheritIO()
                .start();
        for (int attempt = 0; attempt < 3000 && process.isAlive(); attempt++) {
            try {
                new Socket("127.0.0.1", port).close();
                return;
            } catch (ConnectException notYet) {
                Thread.sleep(20);
            }
        }
        process.destroyForcibly();
        throw new IOException("the broker did not start; its output is in this test's log");
    }

    /** Sends SIGKILL, and waits until the port is closed: the kernel can keep it open a moment longer. */
    void kill() throws IOException, InterruptedException {
        assertEquals(128 + 9, process.destroyForcibly().waitFor(), "the broker had ended by itself");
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
