use super::*;

#[test]
fn every_field_of_an_attach_arrives() {
    let source = Source {
        address: Some("orders".into()),
        durable: 2,
        expiry_policy: ExpiryPolicy::Never,
        timeout_seconds: 9,
        dynamic: true,
        dynamic_node_properties: vec![("lifetime-policy".into(), 1.into())],
        distribution_mode: Some("copy".into()),
        filters: vec![Filter::selector("a = 1"), Filter::no_local()],
        default_outcome: Some(Outcome::Modified {
            delivery_failed: true,
            undeliverable_here: false,
        }),
        outcomes: vec!["amqp:accepted:list".into()],
        capabilities: vec!["topic".into(), "shared".into()],
    };
    let target = Target {
        address: Some("t".into()),
        capabilities: vec!["queue".into()],
        ..Target::default()
    };
    let coordinator = Coordinator { capabilities: vec![capability::LOCAL_TRANSACTIONS.into()] };
    for target in [TargetKind::Node(target), TargetKind::Coordinator(coordinator)] {
        let sent = Attach {
            snd_settle_mode: SenderSettleMode::Settled,
            rcv_settle_mode: ReceiverSettleMode::Second,
            source: Some(source.clone()),
            target: Some(target),
            max_message_size: Some(1000),
            offered_capabilities: vec!["a".into()],
            desired_capabilities: vec!["b".into()],
            properties: vec![("c".into(), true.into())],
            ..attach(Role::Receiver)
        };
        let mut pair = Pair::begun();
        let (ids, arrived) = pair.request(sent.clone());
        assert_eq!(arrived, sent);
        pair.server.engine.accept(ids.server, Accept::echo(&arrived));
        let [Event::Attached { attach, .. }] = &pair.client_events()[..] else { panic!() };
        assert_eq!((attach.role, attach.snd_settle_mode), (Role::Sender, sent.snd_settle_mode));
        assert_eq!((attach.rcv_settle_mode, &attach.source), (sent.rcv_settle_mode, &sent.source));
    }
}

#[test]
fn filters_are_known_by_descriptor_and_not_by_key() {
    let symbolic = (Value::symbol("apache.org:selector-filter:string"), "a = 1".into());
    let unknown = Filter { key: "jms-selector".into(), value: Value::described(1, "no".into()) };
    let known = Filter { key: "selector".into(), value: Value::Described(symbolic.into()) };
    let mut source = Source { filters: vec![unknown, known.clone()], ..Source::default() };
    assert_eq!((source.selector(), source.no_local()), (Some("a = 1"), false));
    source.retain_known_filters();
    assert_eq!(source.filters, [known]);
}

#[test]
fn credit_that_comes_before_the_answer_is_kept() {
    let mut pair = Pair::begun();
    let (ids, attach) = pair.request(attach(Role::Receiver));
    pair.client.engine.drain(ids.client, 5);
    assert_eq!(pair.server_events(), []);
    let server = &mut pair.server.engine;
    assert!(!server.can_send(ids.server));
    server.accept(ids.server, Accept::echo(&attach));
    assert!(server.can_send(ids.server) && server.drain_requested(ids.server));
    assert_eq!(server.credit(ids.server), 5);
}

#[test]
fn refusal_is_a_null_terminus_and_then_a_closing_detach() {
    let mut pair = Pair::begun();
    let (ids, _) = pair.request(attach(Role::Receiver));
    pair.server.engine.refuse(ids.server, Error::new(condition::NOT_FOUND, "no"));
    let events = pair.client_events();
    assert!(
        matches!(&events[..], [Event::Attached { attach, .. }, Event::Detach { closed: true, .. }]
        if attach.is_refusal())
    );
    pair.client.engine.detach(ids.client, true, None);
    assert_eq!(pair.server_events(), [Event::Detached { link: ids.server, error: None }]);
    assert!(pair.server.engine.links.is_empty() && pair.client.engine.links.is_empty());
}

#[test]
fn id_is_kept_until_the_detach_is_answered_though_the_peer_reuses_its_handle() {
    let mut pair = Pair::begun();
    let old = pair.link(Role::Receiver, 5).server;
    let events = pair.inject(descriptor::DETACH, &[0u32.into()], &[]);
    assert_eq!(
        events,
        [Event::Detach { link: old, closed: false, error: None, origin: Origin::Peer }]
    );
    assert!(!pair.server.engine.can_send(old));
    let events = pair.inject(descriptor::ATTACH, &["new".into(), 0u32.into(), true.into()], &[]);
    let [Event::Attach { link: new, .. }] = events[..] else { panic!() };
    assert_eq!(pair.server.engine.links(SESSION).collect::<Vec<_>>(), [old, new]);
    pair.server.engine.detach(old, false, None);
    assert_eq!(pair.server.engine.links(SESSION).collect::<Vec<_>>(), [new]);
}

#[test]
fn ended_session_keeps_its_links_until_the_end_is_answered() {
    let mut pair = Pair::begun();
    let link = pair.link(Role::Receiver, 5).server;
    pair.client.engine.end(SESSION, None);
    assert_eq!(
        pair.server_events(),
        [Event::End { session: SESSION, error: None, origin: Origin::Peer }]
    );
    assert!(!pair.server.engine.can_send(link) && pair.server.engine.output_len() == 0);
    assert_eq!(pair.server.engine.links(SESSION).collect::<Vec<_>>(), [link]);
    pair.server.engine.end(SESSION, None);
    assert_eq!(pair.client_events(), [Event::Ended { session: SESSION }]);
    for engine in [&pair.client.engine, &pair.server.engine] {
        assert!(
            engine.links.is_empty() && engine.sessions.is_empty() && engine.channels.is_empty()
        );
    }
}

#[test]
fn misused_handle_ends_only_the_session() {
    let cases = [
        (descriptor::TRANSFER, vec![9u32.into()], condition::UNATTACHED_HANDLE),
        (descriptor::ATTACH, vec!["b".into(), 0u32.into(), true.into()], condition::HANDLE_IN_USE),
    ];
    for (performative, fields, condition) in cases {
        let mut pair = Pair::begun();
        pair.link(Role::Sender, 1);
        assert_eq!(ending(&pair.inject(performative, &fields, &[])), ("session", condition));
        pair.server.engine.end(SESSION, None);
        assert_eq!(ending(&pair.client_events()), ("session", condition));
        assert!(!pair.server.engine.is_closed());
    }
}

#[test]
fn link_over_a_limit_is_refused_without_troubling_the_caller() {
    let cases = [
        (Limits { links_max: 0, ..Limits::default() }, condition::RESOURCE_LIMIT_EXCEEDED),
        (Limits { name_bytes_max: 6, ..Limits::default() }, condition::INVALID_FIELD),
    ];
    for (limits, condition) in cases {
        let mut pair = Pair::with_limits(Limits::default(), limits);
        let attach = Attach { name: "7 bytes".into(), ..attach(Role::Sender) };
        let link = pair.client.engine.attach(SESSION, attach).unwrap();
        assert_eq!(pair.server_events(), []);
        assert_eq!(ending(&pair.client_events()), ("link", condition));
        pair.client.engine.detach(link, true, None);
        assert_eq!(pair.server_events(), []);
        assert!(pair.server.engine.links.is_empty());
    }
}

#[test]
fn credit_counts_deliveries_in_flight() {
    let mut pair = Pair::begun();
    let ids = pair.link(Role::Receiver, 5);
    (0..3).for_each(|_| _ = send(&mut pair.server.engine, ids.server, b"m"));
    pair.client.engine.set_credit(ids.client, 4);
    pair.server_events();
    assert_eq!(pair.server.engine.credit(ids.server), 1);
    pair.client.engine.set_credit(ids.client, 0);
    pair.server_events();
    assert!(!pair.server.engine.can_send(ids.server));
    assert_eq!(payloads(&pair.client_events()).len(), 3);
}

#[test]
fn drain_uses_up_the_credit_across_the_wrap_of_the_count() {
    let mut pair = Pair::begun();
    let ids = pair.link(Role::Receiver, 0);
    for credit in [10, i32::MAX as u32, i32::MAX as u32, 10] {
        pair.client.engine.drain(ids.client, credit);
        pair.server_events();
        assert_eq!(pair.server.engine.credit(ids.server), credit);
        send(&mut pair.server.engine, ids.server, b"m");
        pair.server.engine.drained(ids.server);
        assert!(matches!(pair.client_events()[..], [Event::Transfer { .. }, Event::Flow { .. }]));
        assert_eq!(pair.client.engine.credit(ids.client), 0);
        assert!(!pair.server.engine.drain_requested(ids.server));
    }
}

#[test]
fn echo_is_answered() {
    let mut pair = Pair::begun();
    let ids = pair.link(Role::Receiver, 5);
    let mut flow = [0u32, 100, 0, 100, 0, 0, 5, 0].map(Value::from).to_vec();
    flow.extend([false.into(), true.into()]);
    pair.inject(descriptor::FLOW, &flow, &[]);
    let answer = Event::Flow { session: SESSION, link: Some(ids.client), window_opened: false };
    assert_eq!(pair.client_events(), [answer]);
}
