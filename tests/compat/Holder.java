import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.framework.state.ConnectionState;
import org.apache.curator.retry.RetryForever;

/** Holds a lock while the ensemble in args[0] is replaced. migration.py runs it. */
public class Holder {
    public static void main(String[] args) throws Exception {
        CuratorFramework holder = connect(args[0]), rival = connect(args[0]);
        BlockingQueue<ConnectionState> states = new LinkedBlockingQueue<>();
        InterProcessMutex lock = new InterProcessMutex(holder, "/curator");
        lock.acquire();
        holder.getConnectionStateListenable().addListener((client, state) -> states.add(state));
        FutureTask<Boolean> waiter = new FutureTask<>(
            () -> new InterProcessMutex(rival, "/curator").acquire(10, TimeUnit.MINUTES));
        new Thread(waiter).start();
        while (lock.getParticipantNodes().size() < 2) Thread.sleep(20);
        long session = sessionOf(holder), rivals = sessionOf(rival);
        String node = "/curator/" + holder.getChildren().forPath("/curator").stream()
            .filter(name -> name.endsWith("0000000000")).findAny().get();
        System.out.println("holding");

        System.in.read();
        long owner = holder.checkExists().forPath(node).getEphemeralOwner();
        rival.checkExists().forPath("/");
        boolean kept = session == sessionOf(holder) && rivals == sessionOf(rival) && owner == session
            && states.contains(ConnectionState.SUSPENDED) && !states.contains(ConnectionState.LOST)
            && !waiter.isDone();
        lock.release();
        System.out.println(kept && waiter.get() ? "kept, and passed on" : "lost: " + states);
        System.exit(0);
    }

    static long sessionOf(CuratorFramework client) throws Exception {
        return client.getZookeeperClient().getZooKeeper().getSessionId();
    }

    static CuratorFramework connect(String hosts) throws InterruptedException {
        CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, 120_000, 20_000, new RetryForever(200));
        client.start();
        client.blockUntilConnected();
        return client;
    }
}
