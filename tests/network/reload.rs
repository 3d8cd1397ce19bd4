//! SIGHUP and `--check-config`.

use std::fs;

use crate::clients::{assert_says, check_config, reload, run, send, send_as, user};
use crate::support::{Broker, POSTINO};

#[test]
fn reload_changes_users_and_routes() {
    let broker = Broker::start(&[], &user("alice"));
    send_as(&broker, "bob").unwrap_err();
    broker.configure(&user("bob"));
    reload(&broker).unwrap();
    send_as(&broker, "bob").unwrap();
    send_as(&broker, "alice").unwrap_err();

    broker.configure("[[route]]\nfrom = 'q'\notherwise = 'routed'");
    reload(&broker).unwrap();
    send(&broker, "amqp", "", "").unwrap();
    let receive = format!("receive routed --count 1 --timeout 60s --url {}", broker.url());
    assert_says(&run(&broker, POSTINO, &receive).unwrap(), "hello");
}

#[test]
fn bad_file_leaves_the_running_one_in_force_and_says_why() {
    let broker = Broker::start(&[], &user("alice"));
    let bridge = "[[bridge]]\nfrom = 'a'\nto = 'b'\nto_url = 'amqps://user@127.0.0.1:1'\n";
    let route = |from, to| format!("[[route]]\nfrom = '{from}'\notherwise = '{to}'\n");
    let cases = [
        ("colour = 'red'".into(), "line 6"),
        (route("a", "b") + &route("b", "a"), "queue://a"),
        ("[tls]\nadmin = true\ncertificate = 'no.pem'\nkey = 'no.key'".into(), "no.pem"),
        (format!("{bridge}password_file = 'no.password'"), "no.password"),
        (format!("{bridge}ca_file = 'no-ca.pem'"), "no-ca.pem"),
    ];
    for (fault, why) in cases {
        broker.configure(&(user("bob") + &fault));
        assert_says(&check_config(&broker).unwrap_err(), why);
        assert_says(&reload(&broker).unwrap_err(), why);
    }
    fs::remove_file(broker.dir().join("postino.toml")).unwrap();
    assert_says(&reload(&broker).unwrap_err(), "No such file");
    send_as(&broker, "alice").unwrap();
    send_as(&broker, "bob").unwrap_err();
}

#[test]
fn settings_that_need_a_restart_are_named_and_no_others() {
    let broker = Broker::start(&[], "");
    send(&broker, "amqp", "", "").unwrap();
    assert!(!reload(&broker).unwrap().contains("restart"));
    broker.configure(&format!("memory_limit = '17MiB'\nallow_anonymous = true\n{}", user("bob")));
    assert_says(&reload(&broker).unwrap(), "only at a restart: memory_limit, allow_anonymous\n");
    send(&broker, "amqp", "", "").unwrap_err();
    send_as(&broker, "bob").unwrap();
}

#[test]
fn reload_starts_a_new_bridge() {
    let (near, far) = (Broker::start(&[], ""), Broker::start(&[], ""));
    send(&near, "amqp", "", "").unwrap();
    near.configure(&format!("[[bridge]]\nfrom = 'q'\nto = 'far'\nto_url = '{}'", far.url()));
    reload(&near).unwrap();
    let receive = format!("receive far --count 1 --timeout 60s --url {}", far.url());
    assert_says(&run(&far, POSTINO, &receive).unwrap(), "hello");
}
