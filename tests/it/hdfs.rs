//! What is particular to HDFS. The storage suite is in `faults.rs`, `crashes.rs` and `hazards.rs`.

use std::net::TcpListener;

use hdfs_native::{Client, ClientBuilder, WriteOptions};
use zipper::{ErrorKind, Table};

use crate::support::backend::{self, Backend};
use crate::support::sandbox::Sandbox;
use crate::support::writes::{self, BASE, Write};

/// Gives the sandbox's commands a `HADOOP_CONF_DIR` with these properties.
fn configure(sandbox: &mut Sandbox, properties: &[(&str, &str)]) {
    let property = |(name, value): &(&str, &str)| {
        format!("<property><name>{name}</name><value>{value}</value></property>")
    };
    let properties: String = properties.iter().map(property).collect();
    let site = format!("<configuration>{properties}</configuration>");
    sandbox.write("conf/hdfs-site.xml", site);
    let folder = sandbox.path("conf").display().to_string();
    sandbox.variables.push(("HADOOP_CONF_DIR", folder));
}

/// A client of the superuser, and the path that it knows a backend's file by.
fn operator(backend: &Backend) -> (Client, impl Fn(&str) -> String + use<>) {
    let root = backend::hdfs().0;
    let client = ClientBuilder::new().with_url(&root).build().unwrap();
    let folder = backend.url("").replace(&root, "");
    (client, move |name: &str| format!("{folder}{name}"))
}

#[test]
fn a_url_that_leads_to_no_namenode_is_refused() {
    let sandbox = Sandbox::new();
    for (url, cure) in [
        ("hdfs:///t", "fs.defaultFS"),
        ("hdfs://warehouse/t", "HADOOP_CONF_DIR"),
        ("hdfs://me@warehouse/t", "HADOOP_USER_NAME"),
        ("hdfs:/t", "hdfs:///t"),
    ] {
        sandbox.fails(&format!("init {url} --key id"), 2, &[cure]);
    }
    assert_eq!(sandbox.files(""), [""; 0]);
}

#[test]
fn a_silent_namenode_is_given_up() {
    let mut sandbox = Sandbox::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let table = format!("hdfs://{}/t", server.local_addr().unwrap());
    sandbox.variables = vec![("ZIPPER_HDFS_TIMEOUT", "50ms".into())];
    sandbox.fails(&format!("show {table}"), 1, &[&table, "no answer for 50ms"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-hdfs"]
async fn tables_inputs_and_exports_may_be_on_hdfs() {
    let backend = Backend::hdfs();
    let sandbox = &backend.sandbox;
    let [table, inputs, out] = ["a table 表", "in", "out"].map(|name| backend.url(name));
    for file in sandbox.files("data/shops") {
        let name = file.replace("data/shops", "in");
        let bytes = std::fs::read(sandbox.path(&file)).unwrap();
        backend.put(&name, bytes.into()).await;
    }
    backend.put("in/_SUCCESS", "".into()).await;
    sandbox.ok("snapshot local data/shops --dated --key id");
    sandbox.ok(&format!("snapshot '{table}' {inputs} --dated --key id"));
    sandbox.ok(&format!("verify '{table}'"));
    sandbox.ok(&format!("export '{table}' {out}"));
    sandbox.fails(&format!("export '{table}' {out}"), 2, &["--overwrite"]);
    sandbox.ok(&format!("import back '{out}/*.parquet' --key id"));
    for other in [&format!("'{table}'"), "back"] {
        assert_eq!(sandbox.history(other), sandbox.history("local"));
    }
    let query = "SELECT count(*) AS n FROM t, out";
    let count = sandbox.ok(&format!(
        "sql -t 't={table}' -t {out} '{query}' --format csv"
    ));
    assert_eq!(count, "n\n64\n");
    let statement = sandbox.ok(&format!("status '{table}' --ddl hive"));
    assert!(statement.contains(&format!("LOCATION '{table}'")));
    sandbox.fails(
        &format!("snapshot local {inputs}/none.csv"),
        2,
        &["none.csv does not exist"],
    );
}

#[test]
#[ignore = "needs .ci/with-hdfs"]
fn files_of_many_blocks_are_read_spliced_and_exported() {
    let backend = Backend::hdfs();
    let (sandbox, [table, out]) = (&backend.sandbox, ["t", "out"].map(|name| backend.url(name)));
    let rows =
        "SELECT value AS id, encode(sha512(CAST(value AS text)), 'hex') AS v FROM range(150000)";
    sandbox.ok(&format!("sql \"{rows}\" --output large.parquet"));
    sandbox.ok(&format!(
        "snapshot {table} large.parquet --key id --at 2024-01-01"
    ));
    sandbox.write("change.csv", "id,v\n7,changed\n");
    sandbox.ok(&format!("apply {table} change.csv --at 2024-01-02"));
    sandbox.ok(&format!("verify {table}"));
    sandbox.ok(&format!(
        "verify {table} --against large.parquet --at 2024-01-01"
    ));
    sandbox.ok(&format!(
        "export {table} {out} --at 2024-01-02 --format csv"
    ));
    sandbox.ok(&format!("verify {table} --against {out} --at 2024-01-02"));
}

#[test]
#[ignore = "needs .ci/with-hdfs"]
fn a_name_service_leads_to_the_namenode_that_answers() {
    let mut backend = Backend::hdfs();
    let (root, table) = (backend::hdfs().0, backend.url("t"));
    let broken = TcpListener::bind("127.0.0.1:0").unwrap();
    let first = broken.local_addr().unwrap().to_string();
    std::thread::spawn(move || broken.incoming().for_each(drop));
    configure(
        &mut backend.sandbox,
        &[
            ("fs.defaultFS", "hdfs://warehouse"),
            ("dfs.ha.namenodes.warehouse", "a,b"),
            ("dfs.namenode.rpc-address.warehouse.a", &first),
            (
                "dfs.namenode.rpc-address.warehouse.b",
                &root["hdfs://".len()..],
            ),
        ],
    );
    let sandbox = &backend.sandbox;
    sandbox.ok("snapshot local data/shops --dated --key id");
    let [by_name, by_default] = ["hdfs://warehouse", "hdfs://"].map(|to| table.replace(&root, to));
    sandbox.ok(&format!("snapshot {by_name} data/shops --dated --key id"));
    for url in [&table, &by_name, &by_default] {
        assert_eq!(sandbox.history(url), sandbox.history("local"));
        sandbox.ok(&format!("verify {url}"));
        sandbox.ok(&format!("export {url} {url}-out --overwrite"));
        let count = format!("sql -t out={url}-out 'SELECT count(*) AS n FROM out' --format csv");
        assert_eq!(sandbox.ok(&count), "n\n8\n");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-hdfs"]
async fn files_obey_the_clusters_umask() {
    for (umask, mode) in [("077", 0o600), ("002", 0o664), ("u=rwx,g=rx,o=", 0o640)] {
        let mut backend = Backend::hdfs();
        configure(
            &mut backend.sandbox,
            &[("fs.permissions.umask-mode", umask)],
        );
        let (client, path) = operator(&backend);
        let [table, out] = ["t", "out"].map(|name| backend.url(name));
        backend
            .sandbox
            .ok(&format!("snapshot {table} data/shops --dated --key id"));
        backend.sandbox.ok(&format!("export {table} {out}"));
        let listed = client.list_status(&path(""), true).await.unwrap();
        let files = listed.iter().filter(|entry| !entry.isdir);
        let modes: std::collections::HashSet<_> = files.map(|file| file.permission).collect();
        assert_eq!(modes, [mode].into(), "{umask}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-hdfs"]
async fn permissions_are_those_of_the_folder() {
    let mut backend = Backend::hdfs();
    let (client, path) = operator(&backend);
    for name in ["in/a/0.csv", "in/b/0.csv"] {
        backend.put(name, "id,v\n1,a\n".into()).await;
    }
    client.set_permission(&path("in/b"), 0o700).await.unwrap();
    client.mkdirs(&path("shared"), 0o777, true).await.unwrap();
    let [shared, closed, inputs] = ["shared/t", "t", "in"].map(|name| backend.url(name));
    let sandbox = &mut backend.sandbox;
    for (user, day) in [("first", 1), ("second", 2)] {
        sandbox.variables = vec![("HADOOP_USER_NAME", user.into())];
        sandbox.ok(&format!(
            "snapshot {shared} data/shops/2017-01-0{day}.csv --dated --key id"
        ));
    }
    sandbox.fails(
        &format!("init {closed} --key id"),
        1,
        &["Permission denied: user=second"],
    );
    // Its keys would be taken for deleted.
    sandbox.fails(
        &format!("snapshot t {inputs} --key id"),
        2,
        &["in/b", "Permission denied"],
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-hdfs"]
async fn what_a_killed_writer_left_half_written_goes() {
    let backend = Backend::hdfs();
    writes::prepare(&backend);
    let (client, path) = operator(&backend);
    let left = [
        "base/zipper_segment=live/_part-00000004-0000000a-0000000000000001.parquet.0000000000000002.tmp",
        "out/_part-00000.parquet.0000000000000003.tmp",
    ];
    for name in left {
        let mut file = client
            .create(&path(name), WriteOptions::default())
            .await
            .unwrap();
        file.write(vec![7; 100_000].into()).await.unwrap();
    }
    let (table, out) = (backend.url(BASE), backend.url("out"));
    backend.sandbox.ok(&Write::Erase.arguments(&table));
    backend.sandbox.ok(&format!("export {table} {out}"));
    for name in left {
        assert!(client.get_file_info(&path(name)).await.is_err(), "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-hdfs"]
async fn a_first_load_that_does_not_land_leaves_the_folder_as_it_was() {
    let backend = Backend::hdfs();
    let (client, path) = operator(&backend);
    client.mkdirs(&path("empty"), 0o750, true).await.unwrap();
    for table in ["empty", "absent"] {
        let load = format!("apply {} data/orders.csv --key nothing", backend.url(table));
        backend.sandbox.fails(&load, 2, &["nothing"]);
    }
    let found = client.list_status(&path(""), true).await.unwrap();
    let found: Vec<_> = found.into_iter().map(|entry| entry.path).collect();
    assert_eq!(found, [path("empty")]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-hdfs"]
async fn a_reader_whose_files_are_replaced_names_the_other_writer() {
    let backend = Backend::hdfs();
    writes::prepare(&backend);
    let stale = Table::open(backend.plain(BASE)).await.unwrap();
    let planned = stale.versions(None, None).await.unwrap();
    backend
        .sandbox
        .ok(&Write::Apply.arguments(&backend.url(BASE)));
    let error = zipper::Error::from(planned.collect().await.unwrap_err());
    assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-hdfs"]
async fn a_truncated_file_is_named() {
    let backend = Backend::hdfs();
    writes::prepare(&backend);
    let files = backend.contents(BASE).await;
    let (name, bytes) = files
        .iter()
        .find(|(name, _)| name.contains("=live"))
        .unwrap();
    for length in [bytes.len() - 1, 10] {
        backend
            .put(&format!("{BASE}/{name}"), bytes.slice(..length))
            .await;
        backend
            .sandbox
            .fails(&format!("history {}", backend.url(BASE)), 1, &[name]);
    }
}
