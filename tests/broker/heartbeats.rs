//! Heartbeats, on a clock that the test moves.

use postino::amqp::Role;
use postino::amqp::message::Builder;

use crate::rig::Rig;

#[test]
fn heartbeats_go_within_half_the_timeout_while_the_disk_stalls() {
    let mut rig = Rig::new(1000);
    let producer = rig.attach("q", Role::Sender, None);
    rig.disk_stalled = true;
    rig.send(producer, &Builder::new().durable(true).text("waiting").build().into());
    for _ in 0..1000 {
        rig.advance(10);
        assert!(rig.now.mono - rig.heard_at <= 500, "silent since {} ms", rig.heard_at);
    }
    assert_eq!(rig.settled, 0, "accepted before it was on disk");
    rig.disk_stalled = false;
    rig.run();
    assert_eq!(rig.settled, 1);
}
