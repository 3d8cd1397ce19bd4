//! Whole files: what they mean, how they are refused, and that the manual's examples load.

use std::fs;

use clap::{Args, Command};

use super::*;

const MANUAL: &str = include_str!("../../docs/configuration.md");

fn examples() -> Vec<&'static str> {
    MANUAL.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect()
}

fn refusal(text: &str) -> String {
    Config::parse(text).expect_err(text).to_string()
}

#[test]
fn manuals_examples_load_alone_and_together() {
    assert!(examples().len() >= 6);
    for example in examples() {
        Config::parse(example).unwrap_or_else(|error| panic!("{error} in\n{example}"));
    }
    assert!(Config::parse(&examples().concat()).unwrap().has_users());
}

#[test]
fn manual_names_every_flag_with_its_variable() {
    let command = ServeArgs::augment_args(Command::new("serve"));
    assert!(command.get_arguments().count() >= 14);
    for argument in command.get_arguments() {
        let flag = format!("`--{}", argument.get_long().unwrap());
        let row = MANUAL.lines().find(|line| line.starts_with(&format!("| {flag}"))).expect(&flag);
        assert!(row.contains(argument.get_env().unwrap().to_str().unwrap()), "{flag}");
        assert!(argument.get_help().is_some(), "{flag}");
    }
}

#[test]
fn manual_names_every_key() {
    for header in ["", "[tls]", "[[queue]]", "[[route]]", "[[user]]", "[[bridge]]"] {
        let message = refusal(&format!("{header}\nnonsense = 1"));
        for key in message.split_once("expected one of").unwrap().1.split('`').skip(1).step_by(2) {
            let spellings = [format!("`{key}`"), format!("[{key}]")];
            assert!(spellings.iter().any(|text| MANUAL.contains(text)), "{header} {key}");
        }
    }
}

#[test]
fn file_saved_on_windows_means_the_same() {
    let clean = examples().concat();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let [clean, windows] = [clean, windows].map(|text| Config::parse(&text).unwrap());
    assert_eq!(format!("{:?}", clean.serve), format!("{:?}", windows.serve));
    assert_eq!((clean.routes, clean.users), (windows.routes, windows.users));
    assert!(refusal("\u{feff}standby = true\r\n\r\nio = 1\r\n").starts_with("line 3: `io`"));
}

#[test]
fn fault_is_refused_with_its_line_and_what_was_expected() {
    let bridge = "[[bridge]]\nfrom = 'a'\nto = 'b'\n";
    let remote = format!("{bridge}to_url = 'amqp://h'\n");
    let rules = "[[route]]\nfrom = 'a'\nrules = [\n{ when = 'a = 1', to = 'b' },\n";
    let cases: &[(&str, usize, &str)] = &[
        ("\ndata-dir = 'x'", 2, "unknown key `data-dir`, expected one of `data_dir`"),
        ("data_dir = ''", 1, "`data_dir`: expected a path"),
        ("standby = 'yes'", 1, "`standby`: expected true or false"),
        ("standby = true\nstandby = true", 2, "duplicate key"),
        ("io = 'poll'", 1, "`io`: expected one of `auto`, `uring`, `epoll`"),
        ("cores = 0", 1, "`cores`: expected a whole number, 1 or more"),
        ("cores = 1\ncpus = [0]", 2, "not both"),
        ("cpus = '3-1'", 1, "such as 2-5,8"),
        ("listen = 5672", 1, "`listen`: expected HOST:PORT"),
        ("segment_size = '1MB'", 1, "from 1MiB (1048576 bytes) to 1GiB"),
        ("segment_size = '2GiB'", 1, "to 1GiB"),
        ("segment_size = 64MiB", 1, "quoted"),
        ("memory_limit = 1024", 1, "at least 16MiB"),
        ("disk_limit = -1", 1, "a size such as 64MiB"),
        ("failover_servers = [\n'amqp://a',\n'tcp://b']", 3, "expected amqp://"),
        ("\n[tls]\ncertificate = 'c'\nkey = 'k'", 2, "needs `listen`"),
        ("\n[tls]\nadmin = true\nkey = 'k'", 2, "missing key `certificate`"),
        ("tls = {admin=true, certificate='c', key='k', require_client_certificate=true}", 1, "_ca"),
        ("[queue]\nname = 'a'", 1, "[[double]]"),
        ("\n[[queue]]\ncore = 1", 2, "missing key `name`"),
        ("[[queue]]\nname = ''", 1, "cannot be empty"),
        ("[[queue]]\nname = 'topic://a'", 1, "under [[topic]]"),
        ("[[queue]]\nname = 'a'\nmax_delivery = 1", 3, "`max_deliveries`"),
        ("[[queue]]\nname = 'a'\nmax_deliveries = -1", 3, "a whole number from 0"),
        ("[[queue]]\nname = 'a'\nredelivery_delay = 5", 3, "with its unit"),
        ("[[queue]]\nname = 'a'\ndead_letter = 'x.#'", 3, "not a pattern"),
        ("[[queue]]\nname = 'a'\ndead_letter = 'a'", 1, "another destination"),
        ("[[queue]]\nname = 'a'\nexpiry_queue = 'a'", 1, "another destination"),
        ("[[queue]]\nname='a'\nredelivery_delay='2s'\nmax_redelivery_delay='1s'", 1, "at least"),
        ("[[queue]]\nname = 'a'\n[[queue]]\nname = 'queue://a'", 3, "a second [[queue]]"),
        ("[[topic]]\nname = 'a'\nduplicate_window = 1", 1, "queues only"),
        ("[[topic]]\nname = 'a'\nlast_value_key = 'k'", 1, "queues only"),
        (&format!("{rules}{{ when = 'a = ', to = 'b' }}]"), 5, "`when`: invalid selector at"),
        (&format!("{rules}{{ when = 'a', to = [] }}]"), 5, "at least one destination"),
        (&format!("{rules}{{ when = 'a', to = 'b.*' }}]"), 5, "not a pattern"),
        (&format!("{rules}]\n{rules}]"), 6, "a second route"),
        ("[[user]]\nname = 'a'\npassword_hash = 'x'", 3, "postino user hash"),
        ("[[user]]\nname = 'a'\nsend = [\n'topic://']", 4, "cannot be empty"),
        ("[[user]]\nname = 'a'\n[[user]]\nname = 'a'", 3, "a second user"),
        ("[[route]]\nfrom = 'a'\notherwise = [\n'b',\n'#']", 5, "not a pattern"),
        (bridge, 1, "needs `from_url` or `to_url`"),
        (&format!("{remote}selector = 'a LIKE'"), 5, "`selector`: invalid selector at"),
        (&format!("{remote}key = 'k'"), 1, "both `certificate` and `key`"),
        (&format!("{remote}ca_file = 'c'"), 1, "amqps://"),
        (&format!("{remote}password_file = 'p'"), 1, "a URL with a user"),
        (&format!("{remote}{remote}"), 5, "a second bridge"),
        (&format!("{}from_url = 'amqp://h:5672'", remote.replace("'b'", "'a'")), 1, "itself"),
        (&remote.replace("'a'", "'a.#'"), 1, "only after topic://"),
        ("\"\\u001b[2J\" = 1", 1, "unknown key `\\u{1b}[2J`"),
    ];
    let wrong: Vec<_> = (cases.iter().map(|(text, line, words)| (refusal(text), line, words)))
        .filter(|(said, line, words)| {
            !said.starts_with(&format!("line {line}: ")) || !said.contains(**words)
        })
        .collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn misplaced_password_is_never_echoed() {
    let texts = [
        "[[user]]\nname = 'a'\npassword = '7654321'",
        "[[user]]\nname = 'a'\npassword_hash = '7654321'",
        "[[user]]\nname = 'a'\npassword_hash = 7654321",
        "[[user]]\nname = 'a'\npassword_hash = 765432176543217654321765432176543217654321",
        "[[user]]\nname = 'a'\npassword_hash = 7654321x",
        "[[user]]\nname = 'a'\npassword_hash = \"7654321",
        "user = 'a:7654321'",
        "user = ['a:7654321']",
        "io = 'x, expected 7654321'",
        "listen = 'amqp://a:7654321@localhost:1'",
        "failover_servers = 'amqp://a:7654321@h'",
        "failover_servers = ['amqp://a:7654321@h']",
        "[[bridge]]\nfrom = 'a'\nto = 'b'\nto_url = 'amqp://a:7654321/@h'",
        "[[bridge]]\nfrom = 'a'\nto = 'amqp://a:7654321@h/b'\nfrom_url = 'amqp://h'",
    ];
    for text in texts {
        let error = Config::parse(text).expect_err(text);
        assert!(!format!("{error} {error:?}").contains("7654321"), "{error}");
    }
}

#[test]
fn bridge_is_named_after_its_ends_and_shows_no_secret() {
    let text = "[[bridge]]\nfrom = 'out'\nto = 'in'\nto_url = 'amqp://me:7654321@other'";
    let config = Config::parse(text).unwrap();
    let bridge = &config.bridges[0];
    assert_eq!(bridge.name, "out -> amqp://other:5672/in");
    assert_eq!(bridge.password(bridge.to_url.as_ref().unwrap()).unwrap().unwrap(), "7654321");
    let shown = format!("{config:?} {bridge} {}", serde_json::to_string(bridge).unwrap());
    assert!(!shown.contains("7654321"), "{shown}");
}

#[test]
fn relative_paths_start_at_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let inside = |name| directory.path().join(name);
    let text = "data_dir = 'data'
        tls = { admin = true, certificate = '/c', key = 'k', client_ca = 'ca' }
        [[bridge]]
        from = 'a'\nto = 'b'\nto_url = 'amqps://me@h'\nca_file = 'ca'\npassword_file = 'pw'";
    fs::write(inside("postino.toml"), text).unwrap();
    fs::write(inside("pw"), "\u{feff}secret\r\n").unwrap();
    let config = Config::load(inside("postino.toml")).unwrap();
    let (tls, bridge) = (config.tls.unwrap(), &config.bridges[0]);
    assert_eq!(config.serve.data_dir, Some(inside("data")));
    assert_eq!((tls.certificate, tls.key), ("/c".into(), inside("k")));
    assert_eq!((&tls.client_ca, &bridge.ca_file), (&Some(inside("ca")), &Some(inside("ca"))));
    assert_eq!(bridge.password(bridge.to_url.as_ref().unwrap()).unwrap().unwrap(), "secret");
}

#[test]
fn unusable_file_is_named_with_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("postino.toml");
    let refusal = || Config::load(&path).unwrap_err().to_string();
    assert!(refusal().starts_with(&format!("cannot read {}: No such file", path.display())));
    fs::write(&path, b"\n# caff\xe8\n").unwrap();
    assert!(refusal().starts_with(&format!("{}, line 2: not UTF-8", path.display())));
    File::create(&path).unwrap().set_len(FILE_BYTES_MAX + 1).unwrap();
    assert!(refusal().ends_with("larger than 64MiB"));
}
