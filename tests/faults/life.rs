//! What one life of poolshim is asked, what strikes it, and how it ends.

use std::time::Duration;

use poolshim::sandbox::{Call, Effect, Fault};

use crate::drill::{Shape, THIRD};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Fault(Effect),
    /// Every call from then on gets 401.
    ExpiredToken,
    /// Every read from then on shows the cloud as it was this much earlier.
    ReadsLag(Duration),
    Kill,
    Sigterm,
    /// Ctrl-C.
    Abort,
    /// `ops abort`, with a journal of its own.
    AbortFromAnotherMachine,
    NodesNeverReady,
    NodeUnreadyAgain,
    QuotaRunsOut,
    UserDeletesNewPool,
    UserDeletesOldPool,
    BudgetIsSpent,
    KubernetesGoesAway,
    /// On the nodes that come from then on, as for the next.
    PodsCrashOnNewNodes,
    NewNodesStayTainted,
    /// Its files are overwritten.
    JournalIsDamaged,
    /// Where pools are a list: the stale write of a client that takes no turns.
    TemporaryPoolIsPutBack,
    /// A second client asks the last process for this shape.
    OtherRequest(Shape),
}

impl Trouble {
    /// Those that any cloud can meet, and that are not a call's fault or a kill.
    pub const OTHERS: [Self; 13] = [
        Self::Sigterm,
        Self::Abort,
        Self::NodesNeverReady,
        Self::NodeUnreadyAgain,
        Self::QuotaRunsOut,
        Self::UserDeletesNewPool,
        Self::UserDeletesOldPool,
        Self::BudgetIsSpent,
        Self::KubernetesGoesAway,
        Self::PodsCrashOnNewNodes,
        Self::NewNodesStayTainted,
        Self::JournalIsDamaged,
        Self::OtherRequest(THIRD),
    ];

    /// What the sandbox is to inject, for a trouble that strikes calls.
    pub fn fault(self) -> Option<Fault> {
        match self {
            Self::Fault(effect) => Some(Fault::new(effect)),
            Self::ExpiredToken => Some(Fault::lasting(Effect::Status(401))),
            Self::ReadsLag(lag) => Some(Fault::lasting(Effect::Lag(lag))),
            _ => None,
        }
    }
}

/// Whether poolshim made this call to the cloud for itself, and did not forward it.
pub fn is_own(call: &Call) -> bool {
    !call.is_to_kubernetes() && call.header("user-agent").starts_with("poolshim")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Front {
    Http,
    /// What `poolshim run` and `poolshim replace` call.
    Account,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Processes {
    One,
    TwoWithOneJournal,
    TwoWithTheirOwn,
}

impl Processes {
    /// The name of each one's journal.
    pub fn journals(self) -> &'static [&'static str] {
        match self {
            Self::One => &["state"],
            Self::TwoWithOneJournal => &["state", "state"],
            Self::TwoWithTheirOwn => &["state", "other"],
        }
    }
}

/// From poolshim's start to its end.
#[derive(Clone, Debug)]
pub struct Life {
    pub shape: Shape,
    pub front: Front,
    pub processes: Processes,
    /// Of the request, for each process.
    pub copies: usize,
    pub keeps_journal: bool,
    /// A request through the HTTP front always does, where pools are a list.
    pub names_count: bool,
    /// Each strikes at a call of this life, counted from 0.
    pub troubles: Vec<(usize, Trouble)>,
}

impl Life {
    pub fn asking_for(shape: Shape) -> Self {
        Self {
            shape,
            front: Front::Http,
            processes: Processes::One,
            copies: 1,
            keeps_journal: true,
            names_count: false,
            troubles: Vec::new(),
        }
    }

    pub fn with(mut self, call: usize, trouble: Trouble) -> Self {
        self.troubles.push((call, trouble));
        self
    }

    /// How far its reads come to lag.
    pub fn lag(&self) -> Duration {
        let lag = |(_, trouble): &(_, Trouble)| if let Trouble::ReadsLag(lag) = trouble { Some(*lag) } else { None };
        self.troubles.iter().filter_map(lag).max().unwrap_or_default()
    }
}

pub struct Ending {
    /// What each client was told. Empty after a kill.
    pub told: Vec<Result<(), String>>,
    /// How many things an abort from another machine said that it had stopped or undone.
    pub abort: Option<Result<usize, String>>,
    /// Those that were injected before this life, and never struck.
    pub faults_left: usize,
    pub calls: usize,
    pub writes: usize,
    /// The troubles that never struck.
    pub missed: Vec<Trouble>,
    /// No fault struck a call to Kubernetes, or one that poolshim forwarded.
    pub were_faults_on_own_calls: bool,
    /// A trouble took Ready nodes away.
    pub has_taken_nodes: bool,
}

pub fn says_rolled_back(error: &str) -> bool {
    error.contains("rolled back")
}

impl Ending {
    #[track_caller]
    pub fn assert_every_trouble_struck(&self) {
        assert!(self.missed.is_empty(), "{:?} never struck in {} calls", self.missed, self.calls);
    }

    pub fn is_rolled_back(&self) -> bool {
        self.told.iter().any(|told| told.as_ref().is_err_and(|error| says_rolled_back(error)))
    }

    pub fn is_success(&self) -> bool {
        !self.told.is_empty() && self.told.iter().all(Result::is_ok)
    }
}
