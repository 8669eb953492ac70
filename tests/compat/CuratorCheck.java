import java.util.*;
import java.util.concurrent.*;
import org.apache.curator.framework.*;
import org.apache.curator.framework.recipes.cache.*;
import org.apache.curator.framework.recipes.leader.LeaderLatch;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.RetryNTimes;

/** Curator's recipes against the ensemble in args[0]. clients.py runs it. */
public class CuratorCheck {
    static String hosts;

    public static void main(String[] args) {
        hosts = args[0];
        try {
            switch (args[1]) {
                case "mutex" -> mutex();
                case "latch" -> latch();
                case "cache" -> cache();
                case "ensemble" -> ensemble();
                default -> throw new IllegalArgumentException(args[1]);
            }
        } catch (Throwable error) {
            error.printStackTrace();
            System.exit(1);
        }
        System.out.println("passed");
        System.exit(0);
    }

    /** Four sessions add to a counter by reading and then writing it, which only a lock makes safe. */
    static void mutex() throws Exception {
        connect().create().forPath("/count", "0".getBytes());
        Callable<Void> contender = () -> {
            CuratorFramework client = connect();
            InterProcessMutex lock = new InterProcessMutex(client, "/locks/count");
            for (int i = 0; i < 25; i++) {
                lock.acquire();
                int count = Integer.parseInt(new String(client.getData().forPath("/count")));
                client.setData().forPath("/count", String.valueOf(count + 1).getBytes());
                lock.release();
            }
            return null;
        };
        for (Future<Void> done : Executors.newCachedThreadPool().invokeAll(Collections.nCopies(4, contender))) {
            done.get();
        }
        CuratorFramework client = connect();
        client.getZookeeperClient().getZooKeeper().sync("/", null, null);
        expect("100", new String(client.getData().forPath("/count")));
        // Curator makes a lock's parents containers, so they go when the lock is idle.
        await(() -> client.checkExists().forPath("/locks") == null);
    }

    /** Leadership passes on as each leader's session ends, and never belongs to two. */
    static void latch() throws Exception {
        Map<LeaderLatch, CuratorFramework> running = new HashMap<>();
        for (int i = 0; i < 3; i++) {
            CuratorFramework client = connect();
            LeaderLatch latch = new LeaderLatch(client, "/latch", "candidate " + i);
            latch.start();
            running.put(latch, client);
        }
        while (!running.isEmpty()) {
            await(() -> running.keySet().stream().anyMatch(LeaderLatch::hasLeadership));
            List<LeaderLatch> leaders = running.keySet().stream().filter(LeaderLatch::hasLeadership).toList();
            expect(1, leaders.size());
            expect(leaders.get(0).getId(), leaders.get(0).getLeader().getId());
            running.remove(leaders.get(0)).close();
        }
    }

    /** A cache sees each change, and keeps its watch when every server has been restarted. */
    static void cache() throws Exception {
        CuratorFramework writer = connect();
        writer.create().forPath("/tree", "root".getBytes());
        BlockingQueue<String> events = new LinkedBlockingQueue<>();
        CuratorFramework reader = connect();
        CuratorCache cache = CuratorCache.build(reader, "/tree");
        cache.listenable().addListener((type, before, after) -> {
            ChildData node = after == null ? before : after;
            events.add(type + " " + node.getPath() + " " + new String(node.getData()));
        });
        cache.start();
        expect("NODE_CREATED /tree root", events.poll(60, TimeUnit.SECONDS));
        writer.create().forPath("/tree/a", "1".getBytes());
        expect("NODE_CREATED /tree/a 1", events.poll(60, TimeUnit.SECONDS));
        writer.create().forPath("/tree/a/b", "2".getBytes());
        expect("NODE_CREATED /tree/a/b 2", events.poll(60, TimeUnit.SECONDS));
        writer.setData().forPath("/tree/a/b", "3".getBytes());
        expect("NODE_CHANGED /tree/a/b 3", events.poll(60, TimeUnit.SECONDS));

        long session = reader.getZookeeperClient().getZooKeeper().getSessionId();
        System.out.println("restart");
        System.in.read();
        await(() -> reader.checkExists().forPath("/tree") != null);
        expect(session, reader.getZookeeperClient().getZooKeeper().getSessionId());
        writer.delete().quietly().forPath("/tree/a/b");
        expect("NODE_DELETED /tree/a/b 3", events.poll(60, TimeUnit.SECONDS));
    }

    /** Given one server, Curator learns the others from /zookeeper/config. */
    static void ensemble() throws Exception {
        Set<String> all = Set.of(hosts.split(","));
        hosts = hosts.split(",")[0];
        CuratorFramework client = connect();
        await(() -> all.equals(Set.of(client.getZookeeperClient().getCurrentConnectionString().split(","))));
    }

    static CuratorFramework connect() throws InterruptedException {
        CuratorFramework client = CuratorFrameworkFactory.newClient(hosts, 40_000, 40_000, new RetryNTimes(100, 200));
        client.start();
        expect(true, client.blockUntilConnected(60, TimeUnit.SECONDS));
        return client;
    }

    static void await(Callable<Boolean> condition) throws Exception {
        for (int tries = 0; !condition.call(); tries++) {
            if (tries == 3000) throw new TimeoutException();
            Thread.sleep(20);
        }
    }

    static void expect(Object expected, Object got) {
        if (!expected.equals(got)) throw new AssertionError("expected " + expected + ", got " + got);
    }
}
