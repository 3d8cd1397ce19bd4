import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.List;
import java.util.StringJoiner;
import org.junit.platform.engine.DiscoverySelector;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.LauncherDiscoveryRequest;
import org.junit.platform.launcher.TestExecutionListener;
import org.junit.platform.launcher.TestIdentifier;
import org.junit.platform.launcher.TestPlan;
import org.junit.platform.launcher.core.LauncherDiscoveryRequestBuilder;
import org.junit.platform.launcher.core.LauncherFactory;

/**
 * {@code list PACKAGE} prints the tests in a package. {@code run FILE TEST...} runs tests and writes
 * name, seconds and failure as each one ends, so that a hang loses no earlier result.
 */
public final class JUnitRunner implements TestExecutionListener {
    private final PrintStream table;
    private long startedNanos;

    private JUnitRunner(PrintStream table) {
        this.table = table;
    }

    public static void main(String[] args) throws IOException {
        if (args[0].equals("list")) {
            TestPlan plan = LauncherFactory.create().discover(request(List.of(DiscoverySelectors.selectPackage(args[1]))));
            plan.getRoots().stream()
                    .flatMap(root -> plan.getDescendants(root).stream())
                    .filter(TestIdentifier::isTest)
                    .forEach(test -> System.out.println(name(test)));
            return;
        }
        try (var table = new PrintStream(args[1], StandardCharsets.UTF_8)) {
            var tests = Arrays.stream(args).skip(2).map(JUnitRunner::select).toList();
            LauncherFactory.create().execute(request(tests), new JUnitRunner(table));
        }
        // A failed test may have left a connection's threads running.
        System.exit(0);
    }

    private static DiscoverySelector select(String test) {
        return test.contains("#") ? DiscoverySelectors.selectMethod(test) : DiscoverySelectors.selectClass(test);
    }

    private static LauncherDiscoveryRequest request(List<DiscoverySelector> selectors) {
        return LauncherDiscoveryRequestBuilder.request()
                .selectors(selectors)
                .configurationParameter("junit.jupiter.execution.timeout.default", "180 s")
                .configurationParameter("junit.jupiter.execution.timeout.thread.mode.default", "SEPARATE_THREAD")
                .configurationParameter("junit.jupiter.params.displayname.default", "[{arguments}]")
                .build();
    }

    private static String name(TestIdentifier test) {
        if (test.getSource().orElse(null) instanceof MethodSource method) {
            String arguments = test.getDisplayName().startsWith("[") ? test.getDisplayName() : "";
            return method.getClassName() + "#" + method.getMethodName() + arguments;
        }
        return test.getLegacyReportingName();
    }

    @Override
    public void executionStarted(TestIdentifier test) {
        System.out.println("== " + name(test));
        startedNanos = System.nanoTime();
    }

    @Override
    public void executionSkipped(TestIdentifier test, String reason) {
        write(test, "skipped: " + reason);
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        if (result.getStatus() != TestExecutionResult.Status.SUCCESSFUL) {
            var causes = new StringJoiner(" <- ", result.getStatus() + ": ", "");
            result.getThrowable().ifPresent(Throwable::printStackTrace);
            for (Throwable cause = result.getThrowable().orElse(null); cause != null; cause = cause.getCause()) {
                causes.add(cause.toString());
            }
            write(test, causes.toString());
        } else if (test.isTest()) {
            write(test, "");
        }
    }

    private void write(TestIdentifier test, String failure) {
        double seconds = (System.nanoTime() - startedNanos) / 1e9;
        table.printf("%s\t%.1f\t%s%n", oneLine(name(test)), seconds, oneLine(failure));
    }

    private static String oneLine(String text) {
        return text.replaceAll("\\s+", " ");
    }
}
