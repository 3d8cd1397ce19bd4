use super::*;

fn logging_in(sasl: SaslInit) -> Pair {
    let mut pair = Pair::new(Limits::default(), Limits::default(), Some(sasl));
    assert_eq!(pair.server_events(), []);
    pair
}

#[test]
fn login_open_and_close_work_one_byte_at_a_time() {
    let mut pair = logging_in(SaslInit::plain("shop", "secret"));
    (pair.client.step, pair.server.step) = (1, 1);
    pair.client_events();
    let [Event::SaslInit(init)] = &pair.server_events()[..] else { panic!() };
    assert_eq!(init.credentials(), Some(("shop", "secret")));
    pair.server.engine.sasl_outcome(SaslCode::Ok);
    pair.client_events();
    assert!(
        matches!(&pair.server_events()[..], [Event::Open(open)] if open.container_id == "client")
    );
    let open = Open {
        container_id: "broker".into(),
        offered_capabilities: vec![capability::ANONYMOUS_RELAY.into()],
        properties: vec![("product".into(), "postino".into())],
        ..Open::default()
    };
    pair.server.engine.open(&open);
    assert_eq!(pair.client_events(), [Event::Open(Box::new(open))]);
    pair.client.engine.close(None);
    assert_eq!(pair.server_events(), [Event::Close { error: None }]);
    assert!(!pair.server.engine.is_finished() && pair.server.engine.output_len() == 0);
    pair.server.engine.close(None);
    assert_eq!(pair.client_events(), [Event::Closed { error: None }]);
    assert!(pair.server.engine.is_finished() && pair.client.engine.is_finished());
}

#[test]
fn pipelined_input_waits_for_each_answer_of_the_caller() {
    let mut server = Peer::new(Engine::server(Limits::default(), &["PLAIN"]));
    let init =
        frame(1, descriptor::SASL_INIT, &[Value::symbol("PLAIN"), b"\0a\0b"[..].into()], &[]);
    let open = frame(0, descriptor::OPEN, &["id".into()], &[]);
    let begin = frame(0, descriptor::BEGIN, &[Value::Null, 0u32.into(), 9u32.into()], &[]);
    let input = [b"AMQP\x03\x01\0\0", &init[..], b"AMQP\0\x01\0\0", &open, &begin].concat();
    assert!(matches!(server.feed(&input).unwrap()[..], [Event::SaslInit(_)]));
    server.engine.sasl_outcome(SaslCode::Ok);
    assert!(matches!(server.feed(&[]).unwrap()[..], [Event::Open(_)]));
    server.engine.open(&Open::default());
    assert!(matches!(server.feed(&[]).unwrap()[..], [Event::Begin { .. }]));
}

#[test]
fn plain_without_an_initial_response_is_challenged() {
    let mut pair = logging_in(SaslInit::anonymous());
    let init = frame(1, descriptor::SASL_INIT, &[Value::symbol("PLAIN")], &[]);
    assert_eq!(pair.server.feed(&init), Ok(Vec::new()));
    assert!(pair.server.output().ends_with(&frame(
        1,
        descriptor::SASL_CHALLENGE,
        &[vec![].into()],
        &[]
    )));
    let response = frame(1, descriptor::SASL_RESPONSE, &[b"\0a\0b"[..].into()], &[]);
    assert_eq!(
        pair.server.feed(&response),
        Ok(vec![Event::SaslInit(SaslInit::plain("a", "b").into())])
    );
}

#[test]
fn failed_login_finishes_both_ends() {
    let mut pair = logging_in(SaslInit::plain("shop", "wrong"));
    pair.client_events();
    pair.server_events();
    pair.server.engine.sasl_outcome(SaslCode::Auth);
    assert!(pair.server.engine.is_finished());
    assert_eq!(pair.try_client_events().unwrap_err().condition, condition::UNAUTHORIZED_ACCESS);
}

#[test]
fn mechanism_that_is_not_offered_is_refused_by_either_end() {
    let mut pair = logging_in(SaslInit::anonymous());
    assert!(pair.try_client_events().unwrap_err().description.contains("password"));
    let init = frame(1, descriptor::SASL_INIT, &[Value::symbol("ANONYMOUS")], &[]);
    assert_eq!(pair.server.feed(&init).unwrap_err().condition, condition::UNAUTHORIZED_ACCESS);
}

#[test]
fn wrong_header_is_answered_with_ours_and_named() {
    let headers: [(&[u8], _); 3] =
        [(b"AMQP\0\0\x09\x01", "0-9-1"), (b"\x16\x03", "TLS"), (b"GET", "GET")];
    for (header, cause) in headers {
        let mut server = Peer::new(Engine::server(Limits::default(), &["PLAIN"]));
        assert!(server.feed(header).unwrap_err().description.contains(cause));
        assert_eq!(server.output(), b"AMQP\x03\x01\0\0");
        assert!(server.engine.is_finished());
    }
}

#[test]
fn refused_open_is_marked_and_followed_by_the_reason() {
    let mut pair = Pair::new(Limits::default(), Limits::default(), None);
    pair.server_events();
    let error = Error::new(condition::INVALID_FIELD, "in use")
        .with_info("invalid-field", Value::symbol("container-id"));
    pair.server.engine.close(Some(error.clone()));
    let [Event::Open(open), close] = &pair.client_events()[..] else { panic!() };
    assert_eq!(open.properties, [("amqp:connection-establishment-failed".into(), true.into())]);
    assert_eq!(*close, Event::Close { error: Some(error.into()) });
}

#[test]
fn bad_frame_closes_the_connection_with_its_condition() {
    let cases = [
        (b"\x7f\0\0\0\x02\0\0\0".to_vec(), condition::FRAMING_ERROR),
        (b"\0\0\0\x04\x02\0\0\0".to_vec(), condition::FRAMING_ERROR),
        (b"\0\0\0\x09\x02\0\0\0\x01".to_vec(), condition::DECODE_ERROR),
        (frame(0, descriptor::ATTACH, &[], &[]), condition::DECODE_ERROR),
        (frame(0, descriptor::OPEN, &["again".into()], &[]), condition::ILLEGAL_STATE),
    ];
    for (bytes, condition) in cases {
        let mut pair = Pair::begun();
        assert_eq!(pair.server.feed(&bytes).unwrap_err().condition, condition);
        assert_eq!(ending(&pair.client_events()), ("connection", condition));
    }
}

#[test]
fn long_description_is_cut_to_the_frame_size_and_a_long_attach_fails() {
    let small = Limits { frame_bytes_max: 512, ..Limits::default() };
    let mut pair = Pair::with_limits(small, Limits::default());
    let (ids, _) = pair.request(attach(Role::Sender));
    pair.server.engine.refuse(ids.server, Error::new(condition::NOT_FOUND, "é".repeat(900)));
    assert_eq!(ending(&pair.client_events()), ("link", condition::NOT_FOUND));
    let (ids, attach) = pair.request(Attach { name: "n".repeat(600), ..attach(Role::Sender) });
    pair.server.engine.accept(ids.server, Accept::echo(&attach));
    assert_eq!(pair.try_server_events().unwrap_err().condition, condition::FRAME_SIZE_TOO_SMALL);
    assert_eq!(ending(&pair.client_events()), ("connection", condition::FRAME_SIZE_TOO_SMALL));
}

#[test]
fn heartbeats_come_within_half_the_timeout_and_silence_closes() {
    let limits = Limits { idle_timeout_ms: 8000, ..Limits::default() };
    let mut pair = Pair::with_limits(limits, limits);
    let (mut now, mut spoke_at) = (0, 0);
    while now < 60_000 {
        let due = pair.server.engine.tick(now).unwrap().min(pair.client.engine.tick(now).unwrap());
        assert!(now - spoke_at <= 2000);
        if pair.server.engine.output_len() > 0 {
            spoke_at = now;
        }
        assert_eq!((pair.client_events(), pair.server_events()), (vec![], vec![]));
        now = due;
    }
    let error = loop {
        match pair.server.engine.tick(now) {
            Ok(due) => now = due,
            Err(error) => break error,
        }
        assert!(now <= 70_000);
    };
    assert!(now >= 66_000 && error.description.contains("idle timeout"));
}

#[test]
fn only_a_client_that_has_logged_in_may_delay_its_open() {
    for (has_logged_in, survives) in [(true, true), (false, false)] {
        let mut pair = logging_in(SaslInit::plain("a", "b"));
        if has_logged_in {
            pair.client_events();
            pair.server_events();
            pair.server.engine.sasl_outcome(SaslCode::Ok);
        }
        pair.server.engine.tick(0).unwrap();
        assert_eq!(pair.server.engine.tick(3_600_000).is_ok(), survives);
    }
}

/// Plays a conversation with one byte changed to a server that agrees to everything.
#[test]
fn damaged_conversation_never_panics_and_the_server_stays_well_formed() {
    let small = Limits { frame_bytes_max: 512, session_window: 2, ..Limits::default() };
    let conversation = conversation(small);
    let mut failures = 0;
    for at in 0..conversation.len() {
        for byte in [0, 1, 2, 0x12, 0x13, 0x14, 0x16, 0x17, 0x40, 0x41, 0x42, 0x43, 0xc0, 0xff] {
            let mut damaged = conversation.clone();
            damaged[at] = byte;
            let mut server = Peer::new(Engine::server(small, &[]));
            failures += usize::from(serve(&mut server.engine, &damaged).is_err());
            let output = server.output();
            let mut frames = &output[8..];
            while let Some(size) = frames.first_chunk() {
                let (frame, rest) = frames.split_at(u32::from_be_bytes(*size) as usize);
                assert!(Value::decode(&frame[8..]).is_ok());
                frames = rest;
            }
        }
    }
    assert!(failures > 0 && serve(&mut Engine::server(small, &[]), &conversation).is_ok());
}

/// All that a client says while it sends, receives and leaves.
fn conversation(limits: Limits) -> Vec<u8> {
    let mut said = Pair::new(limits, limits, None).client.output();
    let mut pair = Pair::with_limits(limits, Limits { session_window: 9, ..limits });
    said.extend(frame(0, descriptor::BEGIN, &[Value::Null, 0u32.into(), 2u32.into()], &[]));
    let client = &mut pair.client.engine;
    let sender = client.attach(SESSION, attach(Role::Sender)).unwrap();
    let receiver = client.attach(SESSION, attach(Role::Receiver)).unwrap();
    client.drain(receiver, 3);
    client.links[sender.index()].credit = 2;
    send(client, sender, b"short");
    send(client, sender, &[7; 520]);
    client.settle(SESSION, Role::Receiver, 0, 1, &DeliveryState::ACCEPTED);
    client.detach(receiver, true, None);
    client.write_flow(SESSION, None);
    client.end(SESSION, None);
    client.close(None);
    said.extend(pair.client.output());
    said
}

fn serve(engine: &mut Engine, mut input: &[u8]) -> Result<(), Error> {
    while let Some(event) = engine.next_event(&mut input)? {
        match event {
            Event::Open(_) => engine.open(&Open::default()),
            Event::Attach { link, attach, .. } => {
                engine.accept(link, Accept::echo(&attach));
                if attach.role == Role::Sender {
                    engine.set_credit(link, 2);
                }
            }
            Event::Flow { link: Some(link), .. } => {
                while engine.can_send(link) && engine.output_len() < 10_000 {
                    send(engine, link, &[1; 1500]);
                }
                if engine.drain_requested(link) {
                    engine.drained(link);
                }
            }
            Event::Detach { link, closed, .. } => engine.detach(link, closed, None),
            Event::End { session, .. } => engine.end(session, None),
            Event::Close { .. } => engine.close(None),
            _ => {}
        }
    }
    Ok(())
}
