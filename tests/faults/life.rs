//! What one life of poolshim is asked, what strikes it, and how it ends.

use poolshim::sandbox::Effect;

use crate::drill::{Shape, THIRD};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Fault(Effect),
    /// Every call from then on gets 401.
    ExpiredToken,
    Kill,
    Sigterm,
    /// Ctrl-C.
    Abort,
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
    /// Where pools are a list: the stale write of a process with another journal.
    TemporaryPoolIsPutBack,
    /// A second client asks for this shape.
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
}

pub struct Ending {
    /// What each client was told. Empty after a kill.
    pub told: Vec<Result<(), String>>,
    pub calls: usize,
    pub writes: usize,
    /// How many of the troubles struck.
    pub struck: usize,
}

impl Ending {
    pub fn is_success(&self) -> bool {
        !self.told.is_empty() && self.told.iter().all(Result::is_ok)
    }
}
