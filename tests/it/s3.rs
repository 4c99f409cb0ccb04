//! What is particular to S3. The storage suite is in `faults.rs` and `crashes.rs`.

use std::net::TcpListener;

use crate::support::backend::{Backend, SECRET};
use crate::support::sandbox::Sandbox;

#[test]
fn missing_credentials_are_refused_before_any_request() {
    let (mut sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    sandbox.variables = vec![
        ("AWS_ENDPOINT_URL", endpoint.clone()),
        ("AWS_METADATA_ENDPOINT", endpoint),
    ];
    for arguments in ["show s3://lake/t", "snapshot t s3://lake/in.csv --key id"] {
        sandbox.fails(
            arguments,
            2,
            &["AWS_ACCESS_KEY_ID", "ZIPPER_INSTANCE_CREDENTIALS"],
        );
    }
    let outcome = sandbox.run(&format!("show s3://me:{SECRET}@lake/t"));
    assert!(
        outcome.status == Some(2) && !outcome.stderr.contains(SECRET),
        "{outcome:?}"
    );
    server.set_nonblocking(true).unwrap();
    assert_eq!(
        server.accept().unwrap_err().kind(),
        std::io::ErrorKind::WouldBlock
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-s3"]
async fn tables_inputs_and_exports_may_be_on_s3() {
    let mut backend = Backend::s3();
    let (sandbox, [table, inputs, out]) = (
        &backend.sandbox,
        ["t", "in", "out"].map(|name| backend.url(name)),
    );
    for file in sandbox.files("data/shops") {
        let name = file.replace("data/shops", "in");
        backend
            .put(&name, std::fs::read(sandbox.path(&file)).unwrap().into())
            .await;
    }
    sandbox.ok("snapshot local data/shops --dated --key id");
    sandbox.ok(&format!("snapshot {table} {inputs} --dated --key id"));
    sandbox.ok(&format!("export {table} {out}"));
    sandbox.fails(&format!("export {table} {out}"), 2, &["--overwrite"]);
    sandbox.ok(&format!("import back '{out}/*.parquet' --key id"));
    assert_eq!(
        [sandbox.history(&table), sandbox.history("back")],
        [(); 2].map(|()| sandbox.history("local"))
    );
    let count = sandbox.ok(&format!(
        "sql -t {table} -t {out} 'SELECT count(*) AS n FROM t, out' --format csv"
    ));
    assert_eq!(count, "n\n64\n");
    for (name, bytes) in backend.contents("t").await {
        assert_eq!(
            memchr::memmem::find(&bytes, SECRET.as_bytes()),
            None,
            "{name}"
        );
    }

    backend
        .sandbox
        .variables
        .push(("AWS_SECRET_ACCESS_KEY", format!("not-{SECRET}")));
    let outcome = backend.sandbox.run(&format!("show {table}"));
    assert!(
        outcome.status != Some(0)
            && outcome.stderr.contains(&table)
            && !outcome.stderr.contains(SECRET),
        "{outcome:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-s3"]
async fn a_file_of_several_parts_is_uploaded_and_spliced() {
    let backend = Backend::s3();
    let (sandbox, table) = (&backend.sandbox, backend.url("t"));
    let rows =
        "SELECT value AS id, encode(sha512(CAST(value AS text)), 'hex') AS v FROM range(200000)";
    sandbox.ok(&format!("sql \"{rows}\" --output large.parquet"));
    sandbox.write("change.csv", "id,v\n5,new\n");
    sandbox.ok(&format!(
        "snapshot {table} large.parquet --key id --at 2024-01-01"
    ));
    sandbox.ok(&format!("apply {table} change.csv --at 2024-01-02"));
    assert!(
        backend
            .contents("t")
            .await
            .iter()
            .any(|(_, bytes)| bytes.len() > 10 << 20)
    );
    sandbox.ok(&format!("verify {table}"));
    sandbox.ok(&format!(
        "verify {table} --against large.parquet --at 2024-01-01"
    ));
}
