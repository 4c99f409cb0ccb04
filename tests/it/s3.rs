//! What is particular to S3. The storage suite is in `faults.rs` and `crashes.rs`.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::support::backend::{Backend, SECRET};
use crate::support::proxy::{Link, Proxy};
use crate::support::sandbox::{Outcome, Sandbox};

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

#[test]
fn keys_come_from_a_profile() {
    let (mut sandbox, server) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    sandbox.variables = vec![
        ("HOME", sandbox.path("").display().to_string()),
        ("AWS_ENDPOINT_URL", endpoint.clone()),
        ("AWS_METADATA_ENDPOINT", endpoint),
    ];
    let keys = |id| format!("aws_access_key_id = {id}\naws_secret_access_key = {SECRET}\n");
    let (usual, work) = (keys("usual"), keys("work"));
    sandbox.write(
        ".aws/credentials",
        format!("[default]\n{usual}\n# Mine\n[work]\n{work}aws_session_token=a+b==\n"),
    );
    sandbox.write(
        ".aws/config",
        "[profile work]\ns3 =\n  max_queue_size = 9\nregion = eu-west-1\n[profile admin]\nrole_arn = arn:aws:iam::1:role/a\n",
    );
    let (sender, requests) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let _ = sender.send(
                lines
                    .take_while(|line| !line.is_empty())
                    .collect::<String>(),
            );
            let _ = client.write_all(
                b"HTTP/1.1 403 Forbidden\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
            );
        }
    });
    let show = |variables: &str| {
        Outcome::of(sandbox.shell(&format!("{variables} zipper show s3://lake/t")))
    };
    for (variables, words) in [
        ("", &["Credential=usual/", "/us-east-1/"][..]),
        (
            "AWS_PROFILE=work",
            &["Credential=work/", "/eu-west-1/", "a+b=="],
        ),
        (
            "AWS_PROFILE=work AWS_ACCESS_KEY_ID=own AWS_SECRET_ACCESS_KEY=x",
            &["Credential=own/", "/eu-west-1/"],
        ),
    ] {
        assert!(!show(variables).stderr.contains(SECRET));
        let sent: String = requests.try_iter().collect();
        assert!(
            words.iter().all(|word| sent.contains(word)),
            "{variables}: {sent}"
        );
    }
    for (profile, word) in [("admin", "role_arn"), ("other", "no such profile")] {
        let outcome = show(&format!("AWS_PROFILE={profile}"));
        assert!(
            outcome.status == Some(2) && outcome.stderr.contains(word),
            "{outcome:?}"
        );
    }
    assert_eq!(requests.try_iter().count(), 0);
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
    let as_hadoop_writes_it = table.replace("s3:", "s3a:");
    assert_eq!(
        sandbox.history(&as_hadoop_writes_it),
        sandbox.history("local")
    );
    sandbox.fails(
        &format!("export {table} {as_hadoop_writes_it}/new"),
        2,
        &["lies inside one"],
    );
    let out = out.replace("s3:", "s3a:");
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

/// Writes `large.parquet`, of about 70 bytes a row that do not compress.
fn write_large(sandbox: &Sandbox, rows: usize) {
    let rows = format!(
        "SELECT value AS id, encode(sha512(CAST(value AS text)), 'hex') AS v FROM range({rows})"
    );
    sandbox.ok(&format!("sql \"{rows}\" --output large.parquet"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-s3"]
async fn a_splice_is_copied_within_the_store_or_else_uploaded() {
    let mut backend = Backend::s3();
    let name = "a table + 表";
    let table = format!("'{}'", backend.url(name));
    write_large(&backend.sandbox, 200_000);
    backend.sandbox.ok(&format!(
        "snapshot {table} large.parquet --key id --at 2024-01-01"
    ));
    let large = 200_000 * 64;
    for (link, day) in [(Link::Plain, 2), (Link::RefusesCopies, 3)] {
        let proxy = Proxy::before(&mut backend.sandbox, link);
        let sandbox = &backend.sandbox;
        let changes: String = (day..200_000)
            .step_by(1000)
            .map(|id| format!("{id},{day}th\n"))
            .collect();
        sandbox.write("change.csv", format!("id,v\n{changes}"));
        sandbox.ok(&format!("apply {table} change.csv --at 2024-01-0{day}"));
        let (up, down) = proxy.bytes();
        println!("{link:?}: {up} bytes up, {down} down");
        match link {
            Link::Plain => assert!(up < large / 50 && down < large / 4, "{up} up, {down} down"),
            _ => assert!(up > large, "{up} up"),
        }
        sandbox.ok(&format!("verify {table}"));
        sandbox.ok(&format!(
            "verify {table} --against large.parquet --at 2024-01-01"
        ));
    }
}

#[test]
#[ignore = "needs .ci/with-s3"]
fn a_slow_transfer_may_outlast_the_timeout() {
    let mut backend = Backend::s3();
    let table = backend.url("t");
    write_large(&backend.sandbox, 40_000);
    Proxy::before(&mut backend.sandbox, Link::Slow);
    let sandbox = &mut backend.sandbox;
    sandbox.variables.push(("AWS_TIMEOUT", "2s".into()));
    sandbox.ok(&format!("snapshot {table} large.parquet --key id"));
    sandbox.ok(&format!("verify {table}"));
}

#[test]
fn a_silent_server_is_given_up() {
    let mut sandbox = Sandbox::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    sandbox.variables = vec![
        ("AWS_ACCESS_KEY_ID", "tests".into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ("AWS_ENDPOINT_URL", endpoint.clone()),
        ("AWS_METADATA_ENDPOINT", endpoint),
        ("AWS_TIMEOUT", "50ms".into()),
    ];
    sandbox.fails(
        "show s3://lake/t",
        1,
        &["s3://lake/t", "no answer for 50ms"],
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs .ci/with-s3"]
async fn folder_markers_are_no_files() {
    let backend = Backend::s3();
    let sandbox = &backend.sandbox;
    // As a console makes them, which `object_store` cannot, and as Hadoop does.
    for marker in [
        "t/",
        "t/zipper_segment%3Dlive/",
        "in/",
        "in/empty/",
        "out/",
        "t/old_%24folder%24",
    ] {
        let path = backend.url(marker).replace("s3:/", "");
        let put = format!(
            "curl --silent --fail --noproxy '*' --request PUT --aws-sigv4 aws:amz:us-east-1:s3 \
             --user $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY \
             --header 'x-amz-content-sha256: UNSIGNED-PAYLOAD' $AWS_ENDPOINT_URL{path}"
        );
        assert_eq!(Outcome::of(sandbox.shell(&put)).status, Some(0), "{marker}");
    }
    backend.put("in/0.csv", "id,v\n1,a\n".into()).await;
    let [table, input, out] = ["t", "in", "out"].map(|name| backend.url(name));
    sandbox.ok(&format!("snapshot {table} {input} --key id"));
    sandbox.ok(&format!("verify {table}"));
    sandbox.ok(&format!("export {table} {out}"));
}
