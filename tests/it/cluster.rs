//! A scheduler and two executors, as real processes on loopback.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use crate::support::backend::Backend;
use crate::support::sandbox::{Outcome, Sandbox};

struct Server(Child);

impl Server {
    /// Returns it once it listens, with its address. The port after that is free too.
    fn start(sandbox: &Sandbox, role: &str) -> (Self, String) {
        let is_free = |port: u16| TcpListener::bind(("127.0.0.1", port)).is_ok();
        // Below the ports that the system hands out by itself.
        let mut ports = std::iter::repeat_with(|| rand::random_range(5_000..15_000) * 2);
        let address = format!(
            "127.0.0.1:{}",
            ports
                .find(|port| is_free(*port) && is_free(port + 1))
                .unwrap()
        );
        let mut command = sandbox.command(&format!(
            "cluster {role} --bind {address} --threads 1 --quiet"
        ));
        // Another folder than the client's, as on another machine.
        let mut server = Self(
            command
                .current_dir("/")
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        );
        while TcpStream::connect(&address).is_err() {
            assert_eq!(server.0.try_wait().unwrap(), None, "{role}");
            sleep(Duration::from_millis(50));
        }
        (server, address)
    }

    fn cpu_ticks(&self) -> u64 {
        ticks(
            &std::fs::read_to_string(format!("/proc/{}/stat", self.0.id())).unwrap(),
            13,
        )
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// User and system time, which stand side by side in `/proc/PID/stat`.
fn ticks(stat: &str, field: usize) -> u64 {
    stat.split(' ')
        .skip(field)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().unwrap())
        .sum()
}

/// Enough rows for the work to outweigh the start of a process, and the polling while an executor is missed.
const ROWS: usize = if cfg!(debug_assertions) {
    600_000
} else {
    4_000_000
};
const LOADS: [&str; 4] = [
    "snapshot TABLE first.parquet --key id --at 2024-01-01",
    "apply TABLE changes.csv --at 2024-01-03",
    "snapshot TABLE second.parquet --at 2024-01-04",
    "snapshot TABLE second.parquet --at 2024-01-02",
];
const CHECKSUM: &str = "SELECT count(*), sum(id * ascii(v) * date_part('day', start_time) * date_part('day', end_time)) FROM t";

fn same_history_as_a_local_run(backend: &Backend, kills_an_executor: bool) {
    let (sandbox, table) = (&backend.sandbox, backend.url("t"));
    let (some_changed, more) = (
        "md5(CAST(value + CAST(value % 50 = 1 AS int) AS text))",
        ROWS + 1000,
    );
    for (file, rows) in [
        (
            "first.parquet",
            format!("md5(CAST(value AS text)) AS v FROM range({ROWS}) ORDER BY v"),
        ),
        (
            "changes.csv",
            format!("'changed' AS v FROM range(0, {more}, 20)"),
        ),
        (
            "second.parquet",
            format!("{some_changed} AS v FROM range(1000, {more})"),
        ),
    ] {
        sandbox.ok(&format!(
            "sql \"SELECT value AS id, {rows}\" --output {file}"
        ));
    }
    let (scheduler, address) = Server::start(sandbox, "scheduler");
    let [survivor, victim] =
        [(); 2].map(|()| Server::start(sandbox, &format!("executor --scheduler {address}")).0);
    let (mut victim, mut executed, mut planned) = (Some(victim), 0, 0);

    for (number, load) in LOADS.iter().enumerate() {
        let load = |table: &str| {
            format!(
                "{} --file-rows {} --format csv",
                load.replace("TABLE", table),
                ROWS / 8
            )
        };
        let remote = sandbox.shell(&format!(
            "zipper {} --cluster {address} && cat /proc/$$/stat >&2 && :",
            load(&table)
        ));
        let outcome = std::thread::scope(|scope| {
            let running = scope.spawn(|| Outcome::of(remote));
            if let Some(victim) = victim.take_if(|_| kills_an_executor && number == 2) {
                let idle = victim.cpu_ticks();
                while victim.cpu_ticks() < idle + 15 {
                    assert!(
                        !running.is_finished(),
                        "the load ended before the executor had work"
                    );
                    sleep(Duration::from_millis(5));
                }
                executed += victim.cpu_ticks();
            }
            running.join().unwrap()
        });
        assert_eq!(outcome.stdout, sandbox.ok(&load("local")), "{outcome:?}");
        planned += ticks(outcome.stderr.lines().last().unwrap(), 15);
    }
    executed += survivor.cpu_ticks() + victim.as_ref().map_or(0, Server::cpu_ticks);
    planned += scheduler.cpu_ticks();
    assert!(
        executed > 3 * planned,
        "the executors used {executed} ticks, the client and the scheduler {planned}"
    );

    assert!(sandbox.history(&table) == sandbox.history("local"));
    assert!(
        !sandbox
            .run(&format!("verify {table}"))
            .stderr
            .contains("interrupted")
    );
    let join = "SELECT count(*) FROM changes(t, '2024-01-02', '2024-01-04') c JOIN t FOR SYSTEM_TIME AS OF c._time m ON m.id = c.id";
    for query in [CHECKSUM, join] {
        let remote = sandbox.ok(&format!("sql -t {table} \"{query}\" --cluster {address}"));
        assert_eq!(remote, sandbox.ok(&format!("sql -t t=local \"{query}\"")));
    }
    let files =
        "sql -t first.parquet -t changes.csv 'SELECT count(*) FROM first JOIN changes USING (id)'";
    assert_eq!(
        sandbox.ok(&format!("{files} --cluster {address}")),
        sandbox.ok(files)
    );
    sandbox.fails(
        &format!("sql 'SELECT * FROM range(3)' --cluster {address}"),
        2,
        &["range", "--cluster"],
    );
    for (bad, cause) in [
        ("1 / (id - id)", "DivideByZero"),
        ("CAST(v AS int)", "Cannot cast"),
    ] {
        sandbox.fails(
            &format!("sql -t {table} 'SELECT {bad} FROM t' --cluster {address}"),
            2,
            &[cause],
        );
    }
    sandbox.write("bad.csv", "id,v\n1,a\n1,b\n");
    sandbox.fails(
        &format!("snapshot {table} bad.csv --at 2024-01-09 --cluster {address}"),
        2,
        &["bad.csv", "id = 1"],
    );

    let damaged = sandbox
        .files("local")
        .into_iter()
        .find(|file| file.contains("=live"))
        .unwrap();
    let path = sandbox.path(&damaged);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[8] ^= 1;
    std::fs::write(&path, bytes).unwrap();
    sandbox.fails(
        &format!("sql -t t=local \"{CHECKSUM}\" --cluster {address}"),
        1,
        &[&damaged, "checksum"],
    );
}

#[test]
fn the_executors_do_the_work() {
    same_history_as_a_local_run(&Backend::local(), false);
}

#[test]
fn a_lost_executor_costs_only_time() {
    same_history_as_a_local_run(&Backend::local(), true);
}

#[test]
#[ignore = "needs .ci/with-s3"]
fn the_table_may_be_on_s3() {
    same_history_as_a_local_run(&Backend::s3(), false);
}

#[test]
fn an_unreachable_scheduler_is_named() {
    let (sandbox, closed) = (
        Sandbox::new(),
        TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string(),
    );
    for arguments in ["snapshot t data/shops --dated --key id", "sql 'SELECT 1'"] {
        sandbox.fails(
            &format!("{arguments} --cluster {closed}"),
            1,
            &["cannot reach the scheduler", &closed],
        );
    }
    assert!(!sandbox.path("t").exists());
}

#[test]
fn an_executor_fails_unless_it_was_told_to_stop() {
    let sandbox = Sandbox::new();
    let (scheduler, address) = Server::start(&sandbox, "scheduler");
    let [mut told, mut left] =
        [(); 2].map(|()| Server::start(&sandbox, &format!("executor --scheduler {address}")).0);
    sandbox.ok(&format!("sql 'SELECT 1' --cluster {address}"));
    assert!(
        sandbox
            .shell(&format!("kill {}", told.0.id()))
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(told.0.wait().unwrap().code(), Some(0));
    drop(scheduler);
    assert_eq!(left.0.wait().unwrap().code(), Some(1));
}
