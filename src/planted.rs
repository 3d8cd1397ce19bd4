//! Faults that can be switched on, to show that the simulator catches them.
//!
//! They exist only with the feature `planted-faults`. Without it, `planted!` is the word `false`.

#[cfg(not(feature = "planted-faults"))]
macro_rules! planted {
    ($fault:ident) => {
        false
    };
}

#[cfg(feature = "planted-faults")]
macro_rules! planted {
    ($fault:ident) => {
        $crate::planted::is_planted($crate::planted::Fault::$fault)
    };
}

pub(crate) use planted;
#[cfg(feature = "planted-faults")]
pub use switch::*;

#[cfg(feature = "planted-faults")]
mod switch {
    use std::cell::Cell;

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Fault {
        AcceptBeforeSync,
        RemoveSegmentBeforeCopyIsSynced,
        ReplayHalfACommit,
        CloseBeforeAcksAreSynced,
        NoDirectorySync,
        ReuseSegmentUnderSend,
        TrustPageCache,
    }

    impl Fault {
        pub const ALL: [Self; 7] = [
            Self::AcceptBeforeSync,
            Self::RemoveSegmentBeforeCopyIsSynced,
            Self::ReplayHalfACommit,
            Self::CloseBeforeAcksAreSynced,
            Self::NoDirectorySync,
            Self::ReuseSegmentUnderSend,
            Self::TrustPageCache,
        ];
    }

    thread_local! {
        static PLANTED: Cell<Option<Fault>> = const { Cell::new(None) };
    }

    /// Sets the fault that brokers on this thread have.
    pub fn plant(fault: Option<Fault>) {
        PLANTED.set(fault);
    }

    pub fn is_planted(fault: Fault) -> bool {
        PLANTED.get() == Some(fault)
    }
}
