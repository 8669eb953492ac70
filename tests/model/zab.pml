/* Election, synchronisation, founding, membership and disk loss, for the Spin model checker.
 *
 * There are no channels. A step in which a node reads its leader stands for a message from the
 * leader, and a step that adds it to one of the leader's sets stands for its reply. The leader acts
 * on those sets in a later step, when the sender may have moved on or lost its disk. Any step can
 * wait for ever, which covers delay, loss and partitions. Any node may stand at any time, which
 * covers every outcome of the voting: discovery alone must make the choice safe.
 *
 * Left out: snapshots, seeds, old copies of a directory, and configs whose lists differ.
 * tests/support/spin.py runs a search. A schedule that it prints shows sets in hexadecimal.
 */

/* Bounds, each given with -D. Crashes and reconnections have none.
 *   NODES     ids, of which the first LISTED are on the founders' list and the rest may be added
 *   EPOCHS    the highest epoch
 *   ENTRIES   proposals in a whole run, writes and changes of membership alike
 *   WIPES     disks lost, of any node and at any moment
 *   INIT      how many directories hold the file `initialize` (default: none)
 *   RIVALS    how many of the listed nodes may be the one that founds (default: all)
 *   FOUNDED   if given, skip the founding: node 0 leads epoch 1, with every listed voter in step
 *   PROMPT    if given, acks arrive and leaders act on them at once, which takes far fewer states
 */
#ifndef INIT
#define INIT 0
#endif
#ifndef RIVALS
#define RIVALS LISTED
#endif
#if NODES > 5 || EPOCHS > 7 || ENTRIES > 5 || WIPES > 3 || NODES * (WIPES + 1 + (INIT > 0)) > 15
#error "these bounds do not fit the sets below"
#endif

/* Two shorter paths to commit. Set either to 0 to leave it out. */
#ifndef FOLLOWER_COMMITS
#define FOLLOWER_COMMITS (RULES != OLD)   /* what is on both its own disk and the leader's */
#endif
#ifndef SKIP_LEADERS_DISK
#define SKIP_LEADERS_DISK (RULES != OLD)  /* a quorum commits without the leader's disk */
#endif

/* -DRULES= chooses the rules. All but NEW break a guarantee. */
#define NEW                 0
#define OLD                 1   /* a trusted flag, and the Majority, Founding, Unanimous mandates */
#define SWAP_AT_ONCE        2   /* one change both drops a directory and pins its successor */
#define COUNT_BY_ID         3   /* any directory of a voter's id counts */
#define MAJORITY_FOUNDS     4   /* a bare majority of blank nodes founds */
#define STALE_BLANKS        5   /* a first epoch needs only a majority of the founders */
#define VACANT_FOUNDERS     6   /* voters that miss the founding are outside its quorums */
#define REPEATED_PROMISE    7   /* a promise counts although its epoch was promised before */
#define OVERLAPPING_CHANGES 8   /* a change need not wait for the previous one to commit */
#define EARLY_CHANGE        9   /* a change need not wait for establishment */
#define EPOCH_FIRST         10  /* currentEpoch is saved before the history */
#define COUNT_UNWRITTEN     21  /* the leader counts itself for what it has yet to write */
#define ANNOUNCE_UNWRITTEN  22  /* or announces that as durable */
#define AMONG_MANY          23  /* a follower commits among any number of voters */
#define WHILE_UNPINNED      24  /* or from a directory that is not pinned */
#define WHILE_UNSYNCED      25  /* or before its currentEpoch is durable */
#define BARRIER_AT_COMMIT   26  /* a barrier returns only the leader's commit point */
#define BARRIER_AT_DURABLE  27  /* or only its durable point */
#ifndef RULES
#define RULES NEW
#endif

/* -DFIND= chooses what to search for. By default that is any breach of safety. */
#define LOST_WRITE     1    /* a leader of a later epoch lacks an acknowledged write */
#define LOST_CHANGE    2    /* or a committed change of membership */
#define TWO_LEADERS    4    /* an epoch is established twice */
#define SECOND_CLUSTER 8    /* is established, though a listed node's first disk is in the first */
#define STALE_READ     2048 /* a barrier passes without a write acknowledged before it began */
/* These are harmless. Finding them shows that the bounds leave room for what matters. */
#define HEALED         16   /* a write commits with the ack of a wiped node's new directory */
#define SHRUNK         32   /* a write commits among fewer voters than were listed */
#define GROWN          64   /* a write commits among more */
#define STALE_LEADER   128  /* a leader commits after a later epoch was established */
#define OUTDATED       256  /* a node stands although it lacks a committed change */
#define CUT_SHORT      512  /* a node promises with entries from a sync that it never finished */
#define REFOUNDED      1024 /* a second cluster is established */
#define AHEAD_OF_LEADER 4096  /* a follower is the first to commit an entry */
#define AHEAD_OF_DISK   8192  /* a leader commits an entry that it has yet to write */
#ifndef FIND
#define FIND (LOST_WRITE | LOST_CHANGE | TWO_LEADERS | SECOND_CLUSTER | STALE_READ)
#endif
#define found(what, condition) assert(!((FIND & what) && (condition)))

/* Sets are bit masks. The directory of id n after g wipes is bit n + g * NODES. */
#define BIT(i)        (1 << (i))
#define FIRST(count)  (BIT(count) - 1)
#define WITHIN(a, b)  (((a) & ~(b)) == 0)
#define IDS(s)        (((s) | (s) >> NODES | (s) >> 2 * NODES | (s) >> 3 * NODES \
                        | (s) >> 4 * NODES) & FIRST(NODES))
#define SEAT(n)       ((1 | BIT(NODES) | BIT(2 * NODES) | BIT(3 * NODES) | BIT(4 * NODES)) << n)
#define NOBODY(ids)   ((ids) << (WIPES + 1) * NODES)  /* directories that never exist */
#define REAL_IDS(s)   IDS((s) & FIRST((WIPES + 1) * NODES))
#define SIZE(s)       ones[IDS(s)]
hidden byte ones[32] = {0,1,1,2,1,2,2,3,1,2,2,3,2,3,3,4,1,2,2,3,2,3,3,4,2,3,3,4,3,4,4,5};

/* Entries are numbered from 1 as they are proposed, and a log is a set of them. So a prefix is a
 * subset, and two logs share their intersection. That rests on TWO_LEADERS never being found. */
typedef Entry { byte epoch; short voters }  /* the voters once it is logged */
Entry entry[ENTRIES + 1];
byte proposed, changes;  /* how many entries exist, and the set of those that are not writes */
#define LAST(log) (log >= 32 -> 5 : (log >= 16 -> 4 : (log >= 8 -> 3 : (log >= 4 -> 2 : log / 2))))

mtype = { FOLLOWING, DISCOVERING, SYNCING, ESTABLISHED, MAJORITY, FOUNDING, UNANIMOUS };
typedef Node {
    /* On disk. */
    short directory;
    short cluster;     /* its founder's directory stands for the random id; 0 on a blank disk */
    short founders;    /* the first membership */
    byte accepted, current, log;
    bool trusted;      /* OLD only */
    /* In a candidate's or leader's memory. */
    mtype role = FOLLOWING;
    mtype mandate;
    byte inherited, tail, committed;  /* initial history; log, written or not; commits */
    short voters;      /* by the latest membership in `tail` */
    short backers;     /* who has promised or, from SYNCING on, acked NEWLEADER */
    short blanks;      /* whom a blank node has heard to be blank too */
    short probed;      /* who has answered a barrier's probe */
    short acks[ENTRIES + 1]
}
Node node[NODES];
byte wipes;

/* What the checks remember. They watch the first cluster that is established. */
short watched;
byte acknowledged, epochs_established, inherited_in[EPOCHS + 1], committed_in[EPOCHS + 1];

hidden byte i, j, k;
hidden short set;

#define L node[l]  /* a candidate or leader */
#define N node[n]  /* a node that it deals with, which may be itself */
#define HISTORY(x) (x.current * 64 + entry[LAST(x.log)].epoch * 8 + LAST(x.log))
#define VOTERS(x)  (x.log -> entry[LAST(x.log)].voters : x.founders)
#if RULES == OLD || RULES == COUNT_BY_ID
#define COUNTED(s, among) (IDS(s) & IDS(among))
#else
#define COUNTED(s, among) ((s) & (among))
#endif
#define QUORUM(s)    (2 * SIZE(COUNTED(s, L.voters)) > SIZE(L.voters))
#define TRUSTED(x)   (RULES != OLD || x.trusted)
#define SAME_CLUSTER (!N.cluster || N.cluster == L.cluster)
#define MAY_FOLLOW   (L.role != FOLLOWING && L.role != DISCOVERING && SAME_CLUSTER \
                      && N.accepted <= L.accepted)
#define IN_SESSION   (MAY_FOLLOW && N.accepted == L.accepted && (n == l || N.role == FOLLOWING) \
                      && N.cluster && WITHIN(N.log, L.tail))
#define LEVEL        WITHIN(L.inherited, N.log)

inline when(condition, variable, value) { variable = (condition -> value : variable) }

/* A crash and a step down both lose all that is not on disk. Nobody can tell a node that is down
 * from one that is slow, so this is put off until the node takes up its next role. */
inline crash(x) {
    x.role = FOLLOWING; x.mandate = 0;
    x.inherited = 0; x.tail = 0; x.committed = 0; x.voters = 0; x.backers = 0; x.blanks = 0;
    x.probed = 0;
    for (i : 0 .. ENTRIES) { x.acks[i] = 0 }
}

/* Stand, as a voter by its own latest membership. A cluster's first epoch needs, besides a pinned
 * majority, every founder's id. That they were blank may have been stale news, but a directory
 * joins only one cluster: if all promise in this one, none holds another's history. */
#define ELECTS(x) COUNTED(x.directory, VOTERS(L))
inline stand() {
    crash(L);
    L.role = DISCOVERING; L.accepted = epoch; L.backers = L.directory;
    L.inherited = L.log; L.tail = L.log; L.voters = VOTERS(L);
#if RULES == OLD
    L.mandate = (!L.current && !L.log -> FOUNDING : (unanimous -> UNANIMOUS : MAJORITY));
    when(L.mandate == FOUNDING, L.trusted, true);
#else
    L.mandate = (L.current || RULES == STALE_BLANKS -> MAJORITY : UNANIMOUS);
#endif
    printf("%d stands in epoch %d with log %x\n", l, epoch, L.log);
    found(OUTDATED, acknowledged & changes & ~L.log)
}

/* A promise counts if it is the first for its epoch, and comes with no better history. */
#define MAY_PROMISE(e) (n != l && SAME_CLUSTER && HISTORY(N) <= HISTORY(L) \
    && (N.accepted < e || N.accepted == e && RULES == REPEATED_PROMISE) \
    && (ELECTS(N) || !L.current && REAL_IDS(VOTERS(L)) & BIT(n)))
inline join() { crash(N); N.accepted = L.accepted; N.cluster = L.cluster; N.founders = L.founders }
inline promise() {
    join();
    printf("%d promises to %d\n", n, l);
    found(CUT_SHORT, entry[LAST(N.log)].epoch > N.current);
    when(L.mandate == FOUNDING, N.trusted, true);
    when(TRUSTED(N) || L.mandate == UNANIMOUS, L.backers, L.backers | N.directory)
}

/* A membership takes effect as soon as the leader has it, even before its own disk does. */
inline propose(next) {
    proposed++;
    entry[proposed].epoch = L.accepted; entry[proposed].voters = next;
    when(entry[proposed].voters != L.voters, changes, changes | BIT(proposed));
    L.tail = L.tail | BIT(proposed); L.voters = entry[proposed].voters;
    printf("%d proposes entry %d, with voters %x\n", l, proposed, L.voters)
}

/* Callers are told of these entries. They must be in every later epoch, past or to come. */
inline acknowledge(entries) {
    when(L.cluster == watched, acknowledged, acknowledged | entries);
    when(L.cluster == watched, committed_in[L.accepted], committed_in[L.accepted] | entries);
    for (i : 1 .. EPOCHS) {
        for (j : i + 1 .. EPOCHS) {
            set = (epochs_established & BIT(j) -> committed_in[i] & ~inherited_in[j] : 0);
            found(LOST_WRITE, set & ~changes);
            found(LOST_CHANGE, set & changes)
        }
    }
    skip  /* a d_step cannot end with a loop */
}

inline establish() {
    L.role = ESTABLISHED; L.backers = 0; L.committed = L.inherited;
    printf("%d establishes epoch %d with log %x\n", l, L.accepted, L.inherited);
    when(!watched, watched, L.cluster);
    if
    :: L.cluster == watched ->
        found(TWO_LEADERS, epochs_established & BIT(L.accepted));
        epochs_established = epochs_established | BIT(L.accepted);
        inherited_in[L.accepted] = L.inherited
    :: else ->
        for (i : 0 .. LISTED - 1) {
            found(SECOND_CLUSTER, node[i].directory == BIT(i) && node[i].cluster == watched)
        }
        found(REFOUNDED, true)
    fi;
    acknowledge(L.committed)
}

/* Ack NEWLEADER, and all that is durable. */
#define MAY_ACK (n != l && IN_SESSION && N.current == L.accepted && LEVEL && TRUSTED(N))
inline ack() {
    when(L.role == SYNCING, L.backers, L.backers | N.directory);
    for (k : 0 .. ENTRIES) {
        when(N.log & ~L.inherited & ~L.committed & BIT(k), L.acks[k], L.acks[k] | N.directory)
    }
    skip
}

inline commit() {
    printf("%d commits entry %d\n", l, k);
    set = (changes & BIT(k) -> 0 : L.voters);
    found(HEALED, set & L.acks[k] & ~FIRST(NODES));
    found(SHRUNK, set && SIZE(set) < LISTED);
    found(GROWN, SIZE(set) > LISTED);
    found(STALE_LEADER, epochs_established >= BIT(L.accepted + 1));
    found(AHEAD_OF_DISK, !(L.log & BIT(k)));
    L.acks[k] = 0; L.committed = L.committed | BIT(k);
    acknowledge(L.committed)
}

/* Act on a quorum: end discovery, establish the epoch, or commit. */
inline advance() {
    if
    :: L.role == DISCOVERING && QUORUM(L.backers) &&
       (L.mandate != UNANIMOUS || WITHIN(REAL_IDS(L.voters), IDS(L.backers))) ->
        L.role = SYNCING; L.mandate = 0; L.backers = 0; when(RULES == OLD, L.trusted, true)
    :: L.role == SYNCING && L.current == L.accepted && QUORUM(L.backers | L.directory) ->
        establish()
    :: L.role == ESTABLISHED ->
        for (k : 0 .. ENTRIES) {
            set = (L.log & BIT(k) || RULES == COUNT_UNWRITTEN -> L.directory : 0);
            if
            :: L.tail & ~L.committed & BIT(k) && (set || SKIP_LEADERS_DISK) &&
               QUORUM(L.acks[k] | set) -> commit()
            :: else
            fi
        }
        found(STALE_READ, QUORUM(L.probed))
    :: else
    fi;
    skip
}

/* PROMPT hides no breach. To take these steps early rules out no other step and acknowledges no
 * less, and the checks compare epochs, not times. The exception is a STALE_READ after a follower's
 * commit, which needs the leader to lag. */
inline follow_up() {
#if PROMPT
    if :: MAY_ACK -> ack() :: else fi;
    advance()
#else
    skip
#endif
}

#define WILLING (L.blanks | L.directory)
#if RULES == OLD || RULES == MAJORITY_FOUNDS
#define VOUCHED WILLING
#else
#define VOUCHED (WILLING & FIRST(INIT))  /* `initialize` is tied to a node's first directory */
#endif

/* OLD is held only to what it claimed, with three nodes: to survive the loss of one disk of three,
 * once every voter has joined and while no removal has committed. */
#define JOINED(n)    (node[n].trusted && node[n].current)
#define OLD_MAY_WIPE (JOINED(0) && JOINED(1) && JOINED(2) && !(acknowledged & changes))

#define BARRIER_POINT ((RULES == BARRIER_AT_DURABLE -> 0 : L.committed) \
                       | (FOLLOWER_COMMITS && RULES != BARRIER_AT_COMMIT -> L.log : 0))

/* The steps that a node takes alone. */
proctype alone(byte l) {
end: do
    /* Found a cluster, with every listed voter or on an operator's word. Absent voters are pinned
     * as lost disks. They weigh in every quorum until dropped, so that rivals' majorities meet.
     * OLD's cluster ids matter only to rival founders, so one id serves. */
    :: d_step { !L.cluster && l < RIVALS &&
                (SIZE(WILLING) == LISTED || 2 * SIZE(VOUCHED) > LISTED) ->
        L.cluster = (RULES == OLD -> 1 : L.directory);
        set = (RULES == VACANT_FOUNDERS -> 0 : NOBODY(FIRST(LISTED) & ~IDS(WILLING)));
        L.founders = (RULES == OLD -> FIRST(LISTED) : WILLING | set); L.blanks = 0;
        printf("%d founds a cluster of %x\n", l, L.founders) }

    :: d_step { L.role != FOLLOWING -> advance() }

    /* Take a write. */
    :: d_step { L.role == ESTABLISHED && proposed < ENTRIES -> propose(L.voters) }

    /* Begin a barrier. Only one whose point is stale can do harm, and it must never pass. */
    :: d_step { L.role == ESTABLISHED && L.cluster == watched && !L.probed &&
                !WITHIN(acknowledged, BARRIER_POINT) ->
        L.probed = L.directory;
        printf("%d begins a barrier at %x\n", l, BARRIER_POINT) }

    /* Lose the disk, and start again on a new directory. So does one whose founding has failed. */
    :: d_step { wipes < WIPES && (RULES != OLD || OLD_MAY_WIPE) ->
        wipes++; crash(L);
        L.directory = L.directory << NODES;
        L.cluster = 0; L.founders = 0; L.accepted = 0; L.current = 0; L.log = 0; L.trusted = false;
        printf("%d is wiped\n", l) }
    od
}

/* OLD made a change only if enough trusted voters were live, so here it makes none after a wipe. */
#define MAY_CHANGE (n != l && proposed < ENTRIES && !(RULES == OLD && wipes) \
    && (L.role == ESTABLISHED && (WITHIN(L.tail & changes, L.committed) \
                                  || RULES == OVERLAPPING_CHANGES) \
        || L.role == SYNCING && RULES == EARLY_CHANGE && L.tail == L.inherited))

/* The follower judges by its own log: the leader may since have changed the voters. It need not
 * wait for its latest membership to commit, as the leader counts by that membership too. */
#define MAY_COMMIT (FOLLOWER_COMMITS && n != l && L.role == ESTABLISHED && IN_SESSION \
    && (N.current == L.accepted || RULES == WHILE_UNSYNCED) \
    && (VOTERS(N) & N.directory || RULES == WHILE_UNPINNED) \
    && (SIZE(VOTERS(N)) <= 3 || RULES == AMONG_MANY))

/* The steps between a leader l and a node n. A leader writes its own disk by the same steps. A
 * session may break between any two, and the next one goes on from what the disk then holds. */
proctype pair(byte l, n) {
    byte epoch;
    bool unanimous;  /* OLD only */
end: do
    :: d_step { n != l && n < LISTED && l < RIVALS && !L.cluster && !N.cluster ->
        L.blanks = L.blanks & ~SEAT(n) | N.directory;
        printf("%d hears that %d is blank\n", l, n) }

    /* A candidacy matters from its first promise on, so it starts there, unless it needs none. */
    :: atomic { L.accepted < EPOCHS && ELECTS(L) &&
                (MAY_PROMISE(EPOCHS) || n == l && SIZE(VOTERS(L)) == 1) ->
        select (epoch : 1 .. EPOCHS);
#if RULES == OLD
        if
        :: L.trusted || !L.current && !L.log
        :: L.trusted || L.current -> unanimous = true
        :: else -> epoch = 0
        fi;
#endif
        d_step {
            if
            :: L.accepted < epoch && n == l -> stand(); follow_up()
            :: L.accepted < epoch && MAY_PROMISE(epoch) -> stand(); promise(); follow_up()
            :: else
            fi;
            epoch = 0; unanimous = false
        } }
    /* A candidate with a history asks before its own promise is durable, and may then lose that. */
    :: atomic { RULES != OLD && L.current && L.accepted < EPOCHS && ELECTS(L) &&
                MAY_PROMISE(EPOCHS) ->
        select (epoch : 1 .. EPOCHS);
        d_step {
            if
            :: L.accepted < epoch && MAY_PROMISE(epoch) ->
                crash(L); join(); N.accepted = epoch;
                printf("%d promises epoch %d to %d, which crashes\n", n, epoch, l)
            :: else
            fi;
            epoch = 0
        } }
    :: d_step { L.role == DISCOVERING && MAY_PROMISE(L.accepted) -> promise(); follow_up() }

    /* DIFF or TRUNC: join the cluster, and drop what the leader lacks. A promise that cannot count
     * only ties the node's own hands, so it is put off until now. */
    :: d_step { n != l && MAY_FOLLOW && !IN_SESSION ->
        join(); N.log = N.log & L.tail;
        printf("%d follows %d with log %x\n", n, l, N.log) }

    /* Make one more entry durable. */
    :: d_step { IN_SESSION && N.log != L.tail ->
        set = L.tail & ~N.log; N.log = N.log | set & -set;
        printf("%d logs entry %d\n", n, LAST(N.log)); follow_up() }

    /* NEWLEADER. */
    :: d_step { IN_SESSION && N.current < L.accepted && (LEVEL || RULES == EPOCH_FIRST) ->
        N.current = L.accepted;
        printf("%d saves currentEpoch %d\n", n, N.current); follow_up() }

    :: d_step { MAY_ACK -> printf("%d acks to %d\n", n, l); ack() }

    /* Commit as a follower. */
    :: d_step { MAY_COMMIT ->
        k = N.log & (RULES == ANNOUNCE_UNWRITTEN -> L.tail : L.log);
        printf("%d commits %x as a follower\n", n, k);
        found(AHEAD_OF_LEADER, k & ~L.committed);
        acknowledge(k) }

    /* Answer a probe. */
    :: d_step { L.probed && IN_SESSION && N.current == L.accepted ->
        L.probed = L.probed | N.directory;
        printf("%d answers the probe of %d\n", n, l); follow_up() }

#if RULES == OLD
    /* Earn trust: be in step, and hear that no voter has promised a later epoch. */
    :: d_step { IN_SESSION && N.current == L.accepted && !N.trusted ->
        N.trusted = true; set = IDS(VOTERS(N));
        for (i : 0 .. NODES - 1) {
            when(set & BIT(i) && node[i].accepted > N.current, N.trusted, false)
        }; skip }
#endif

    /* Drop a directory, or pin one in an empty seat. Removal, growth and healing are made of these.
     * When the engine takes them is a matter of progress, so here they are always allowed. */
    :: d_step { MAY_CHANGE && L.voters & SEAT(n) -> propose(L.voters & ~SEAT(n)) }
    :: d_step { MAY_CHANGE && !(L.voters & SEAT(n)) && (RULES != OLD || n >= LISTED) ->
        propose(L.voters | N.directory) }
#if RULES == SWAP_AT_ONCE
    :: d_step { MAY_CHANGE && !(L.voters & N.directory) ->
        propose(L.voters & ~SEAT(n) | N.directory) }
#endif
    od
}

init {
    byte l, n;
    atomic {
        for (n : 0 .. NODES - 1) { N.directory = BIT(n) }
#if FOUNDED
        for (n : 0 .. LISTED - 1) {
            N.cluster = 1; N.founders = FIRST(LISTED);
            N.accepted = 1; N.current = 1; N.trusted = RULES == OLD
        }
        L.voters = L.founders; establish();
#endif
        for (l : 0 .. NODES - 1) {
            run alone(l);
            for (n : 0 .. NODES - 1) { run pair(l, n) }
        }
    }
}
