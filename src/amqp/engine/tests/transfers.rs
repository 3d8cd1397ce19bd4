use super::*;

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

/// The fields of a transfer on handle 0.
fn transfer(id: Option<u32>, settled: bool, more: bool, aborted: bool) -> Vec<Value> {
    let id = id.map_or(Value::Null, Value::Uint);
    let mut fields = vec![0u32.into(), id, Value::Null, Value::Null, settled.into(), more.into()];
    fields.extend([Value::Null, Value::Null, Value::Null, aborted.into()]);
    fields
}

#[test]
fn messages_of_every_length_arrive_through_small_frames_and_windows() {
    let small = Limits { frame_bytes_max: 512, session_window: 2, ..Limits::default() };
    let mut pair = Pair::with_limits(small, small);
    let ids = pair.link(Role::Receiver, 10_000);
    for (id, length) in (0..1100).chain([5000]).enumerate() {
        let message = Bytes::from(pattern(length));
        let split = length.min(id % 7 * 100);
        let state = DeliveryState::Transactional { txn: 7.into(), outcome: None };
        let (state, settled) = ((id % 2 == 1).then_some(&state), id % 3 == 0);
        let server = &mut pair.server.engine;
        let delivery_id =
            server.send(ids.server, settled, state, &message[..split], &message, split..length);
        assert_eq!(delivery_id as usize, id);
        let mut events = Vec::new();
        for _ in 0..12 {
            events.extend(pair.client_events());
            pair.server_events();
        }
        let (txn, payload) = (state.map(|_| 7.into()), Cow::Borrowed(&message[..]));
        let (session, link) = (SESSION, ids.client);
        assert_eq!(events, [Event::Transfer { session, link, delivery_id, settled, txn, payload }]);
    }
}

#[test]
fn input_may_be_split_at_any_byte() {
    let small = Limits { frame_bytes_max: 512, ..Limits::default() };
    for step in 1..600 {
        let mut pair = Pair::with_limits(small, small);
        let ids = pair.link(Role::Sender, 2);
        pair.server.step = step;
        send(&mut pair.client.engine, ids.client, &pattern(600));
        send(&mut pair.client.engine, ids.client, b"");
        assert_eq!(payloads(&pair.server_events()), [&pattern(600)[..], b""]);
    }
}

#[test]
fn large_body_is_not_copied_on_either_side_and_a_small_one_is_packed() {
    let mut pair = Pair::begun();
    let ids = pair.link(Role::Sender, 2);
    let (owner, mut slices) = (Bytes::from(pattern(4000)), Vec::new());
    pair.client.engine.send(ids.client, true, None, b"head", &owner, 5..4 + ZERO_COPY_BYTES_MIN);
    assert!(owner.is_unique());
    pair.client.engine.send(ids.client, true, None, b"head", &owner, 5..5 + ZERO_COPY_BYTES_MIN);
    pair.client.engine.take_output(&mut slices);
    assert_eq!(slices.last().unwrap().as_ptr(), owner[5..].as_ptr());
    let events = pair.server.feed(&slices.concat()).unwrap();
    assert!(matches!(events[1], Event::Transfer { payload: Cow::Borrowed(_), .. }));
}

#[test]
fn drain_answer_and_detach_wait_behind_transfers_that_the_window_holds_back() {
    let mut pair =
        Pair::with_limits(Limits { session_window: 1, ..Limits::default() }, Limits::default());
    let (drained, detached) = (pair.link(Role::Receiver, 9), pair.link(Role::Receiver, 9));
    let server = &mut pair.server.engine;
    send(server, drained.server, b"a");
    assert!(!server.can_send(drained.server));
    send(server, drained.server, b"b");
    send(server, detached.server, b"c");
    server.drained(drained.server);
    server.detach(detached.server, true, None);
    assert!(matches!(pair.client_events()[..], [Event::Transfer { .. }]));
    assert_eq!(pair.server_events(), []);
    assert!(matches!(pair.client_events()[..], [Event::Transfer { .. }, Event::Flow { .. }]));
    assert_eq!(pair.server_events(), []);
    assert!(matches!(pair.client_events()[..], [Event::Transfer { .. }, Event::Detach { .. }]));
    assert_eq!(
        pair.server_events(),
        [Event::Flow { session: SESSION, link: None, window_opened: true }]
    );
}

#[test]
fn aborted_delivery_is_dropped_and_a_later_frame_may_settle() {
    let mut pair = Pair::begun();
    let link = pair.link(Role::Sender, 2).server;
    let mut inject = |fields: Vec<Value>, bytes| pair.inject(descriptor::TRANSFER, &fields, bytes);
    assert_eq!(inject(transfer(Some(0), false, true, false), b"lost"), []);
    assert_eq!(inject(transfer(None, false, true, true), b""), [Event::Aborted { link }]);
    assert_eq!(inject(transfer(Some(1), false, true, false), b"ke"), []);
    let events = inject(transfer(None, true, false, false), b"pt");
    assert!(matches!(events[..], [Event::Transfer { delivery_id: 1, settled: true, .. }]));
    assert_eq!(payloads(&events), [b"kept"]);
    assert_eq!((pair.server.engine.credit(link), pair.server.engine.partial_bytes), (0, 0));
}

#[test]
fn transfer_that_breaks_a_limit_detaches_only_its_link() {
    let limits = Limits::default();
    let cases = [
        (limits, 0, false, condition::TRANSFER_LIMIT_EXCEEDED),
        (Limits { message_bytes_max: 3, ..limits }, 1, false, condition::MESSAGE_SIZE_EXCEEDED),
        (Limits { message_bytes_max: 3, ..limits }, 1, true, condition::MESSAGE_SIZE_EXCEEDED),
        (Limits { partial_bytes_max: 3, ..limits }, 1, true, condition::RESOURCE_LIMIT_EXCEEDED),
    ];
    for (limits, credit, more, condition) in cases {
        let mut pair = Pair::with_limits(Limits::default(), limits);
        let (bad, good) = (pair.link(Role::Sender, credit), pair.link(Role::Sender, 1));
        let fields = transfer(Some(0), false, more, false);
        assert_eq!(
            ending(&pair.inject(descriptor::TRANSFER, &fields, b"four")),
            ("link", condition)
        );
        assert_eq!(pair.inject(descriptor::TRANSFER, &fields, b"ignored"), []);
        pair.server.engine.detach(bad.server, true, None);
        assert_eq!(ending(&pair.client_events()), ("link", condition));
        send(&mut pair.client.engine, good.client, b"ok");
        assert_eq!(payloads(&pair.server_events()), [b"ok"]);
    }
}

#[test]
fn every_delivery_state_arrives() {
    let txn = TxnId::new(b"0b7d6c1e-58c3-4b6f-9a0e-3f1d2c4b5a69").unwrap();
    let mut pair = Pair::begun();
    for state in [
        DeliveryState::ACCEPTED,
        DeliveryState::RELEASED,
        DeliveryState::rejected(Error::new(condition::NOT_FOUND, "no")),
        DeliveryState::Outcome(Outcome::Modified {
            delivery_failed: false,
            undeliverable_here: true,
        }),
        DeliveryState::Received { section_number: 1, section_offset: 2 },
        DeliveryState::Declared(txn),
        DeliveryState::Transactional { txn, outcome: Some(Outcome::Accepted) },
    ] {
        let (session, role) = (SESSION, Role::Receiver);
        pair.client.engine.settle(session, role, 3, 900, &state);
        let (first, last, settled, state) = (3, 900, true, Some(state));
        assert_eq!(
            pair.server_events(),
            [Event::Disposition { session, role, first, last, settled, state }]
        );
    }
}

#[test]
fn no_range_reaches_or_crosses_the_largest_id() {
    const MAX: u32 = u32::MAX;
    let ranges = |first, last| {
        let mut pair = Pair::begun();
        pair.server.engine.settle(SESSION, Role::Receiver, first, last, &DeliveryState::ACCEPTED);
        let range = |event| match event {
            Event::Disposition { first, last, .. } => (first, last),
            other => panic!("{other:?}"),
        };
        pair.client_events().into_iter().map(range).collect::<Vec<_>>()
    };
    assert_eq!(ranges(MAX - 5, 2), [(MAX - 5, MAX - 1), (MAX, MAX), (0, 2)]);
    assert_eq!(ranges(MAX - 5, MAX), [(MAX - 5, MAX - 1), (MAX, MAX)]);
    assert_eq!(ranges(MAX, 0), [(MAX, MAX), (0, 0)]);
}

#[test]
fn transaction_requests_are_read_in_both_descriptor_forms() {
    let (mut declare, mut discharge) = (Vec::new(), Vec::new());
    TxnRequest::write_declare(&mut declare);
    TxnRequest::write_discharge(&mut discharge, 7.into(), true);
    for declare in [&declare[..], b"\0\x53\x77\0\xa3\x11amqp:declare:list\xc0\x02\x01\x40"] {
        assert_eq!(TxnRequest::decode(declare), Ok(TxnRequest::Declare { global: false }));
    }
    assert_eq!(
        TxnRequest::decode(&discharge),
        Ok(TxnRequest::Discharge { txn: 7.into(), fail: true })
    );
    assert!(TxnRequest::decode(b"\0\x53\x77\x40").is_err());
}

#[test]
fn output_chunk_is_used_again_once_its_slices_are_dropped() {
    let mut pair = Pair::begun();
    let link = pair.link(Role::Sender, 100_000).client;
    let mut batch = || {
        let mut slices = Vec::new();
        (0..500).for_each(|_| _ = send(&mut pair.client.engine, link, &[0; 256]));
        pair.client.engine.take_output(&mut slices);
        slices.iter().map(|slice| slice.as_ptr()).collect::<Vec<_>>()
    };
    let warm = (0..5).map(|_| batch()).last().unwrap();
    assert_eq!((warm.len(), batch(), batch()), (1, warm.clone(), warm));
}

#[test]
fn short_cut_agrees_with_the_general_path_whatever_byte_is_changed() {
    let mut long = transfer(Some(70_000), true, false, false);
    long[2] = b"tag"[..].into();
    let accepted = Value::described(descriptor::ACCEPTED, Value::List(Vec::new()));
    let disposition = [true.into(), 300u32.into(), Value::Null, true.into(), accepted];
    let wide = b"\0\0\0\x1c\x02\0\0\0\0\x53\x14\xd0\0\0\0\x0b\0\0\0\x05\x43\x52\x01\xa0\0\x43\x42m";
    for original in [
        frame(0, descriptor::TRANSFER, &long, b"m"),
        frame(0, descriptor::DISPOSITION, &disposition, b""),
        wide.to_vec(),
    ] {
        let server = || {
            let mut pair = Pair::begun();
            pair.link(Role::Sender, 1);
            pair.link(Role::Receiver, 1);
            pair.server.engine
        };
        assert!(server().quick_event(&mut &original[..]).is_some());
        let bytes = [0, 1, 2, 3, 4, 9, 0x15, 0x40, 0x41, 0x42, 0x43, 0x45, 0x52, 0x70, 0xa0, 0xff];
        for (at, byte) in (0..original.len()).flat_map(|at| bytes.map(|byte| (at, byte))) {
            let mut changed = original.clone();
            changed[at] = byte;
            let (mut quick, mut general) = (server(), server());
            let (mut quick_rest, mut general_rest) = (&changed[..], &changed[..]);
            let event = quick.next_event(&mut quick_rest);
            assert_eq!(event, general.any_event(&mut general_rest), "{changed:02x?}");
            assert_eq!(quick_rest, general_rest);
            let state = |engine: &Engine| {
                format!("{:?} {}", engine.links, engine.sessions[0].next_incoming_id)
            };
            assert_eq!(state(&quick), state(&general));
        }
    }
}

#[test]
fn transfer_finds_its_link_when_the_ends_number_their_handles_differently() {
    let mut pair = Pair::begun();
    let links = [1u32, 0].map(|handle| {
        let events =
            pair.inject(descriptor::ATTACH, &["a".into(), handle.into(), false.into()], &[]);
        let [Event::Attach { link, .. }] = events[..] else { panic!() };
        pair.server.engine.accept(link, Accept::default());
        pair.server.engine.set_credit(link, 1);
        (handle, link)
    });
    for (handle, expected) in links {
        let fields = [handle.into(), handle.into(), b"tag"[..].into(), 0u32.into()];
        let events = pair.inject(descriptor::TRANSFER, &fields, b"m");
        assert!(matches!(events[..], [Event::Transfer { link, .. }] if link == expected));
    }
}
