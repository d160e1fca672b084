//! For clouds whose pools have ids and tags: groups them into the pools that the client sees.

use std::collections::HashMap;

use indexmap::IndexMap;

use super::marks::PoolMarks;
use crate::{
    clouds::PoolSummary,
    engine::{Billed, Leftover, LeftoverKind, Member, Observation, Role, id_order},
    model::{Code, Object, Problem, quoted},
};

/// A pool as a cloud has it.
pub trait Marked {
    fn id(&self) -> &str;

    /// As it is now, even if that is temporary.
    fn name(&self) -> &str;

    /// Its node size, for people.
    fn shape(&self) -> &str;

    fn marks(&self) -> &PoolMarks;

    fn count(&self) -> u32;

    fn ready(&self) -> u32;

    fn has_autoscaler(&self) -> bool;

    /// Every field that can be written, as the client set it and in the API's terms.
    fn fields(&self) -> Object;

    /// Whether the cloud shows that it is removing the pool.
    fn is_vanishing(&self) -> bool;

    fn role(&self) -> Role {
        match self.marks() {
            PoolMarks { replaces: Some(_), .. } => Role::Incoming,
            marks if marks.in_flight() => Role::Outgoing,
            _ => Role::Settled,
        }
    }

    fn as_member(&self, fits: bool, configured: bool) -> Member {
        Member {
            id: self.id().to_owned(),
            role: self.role(),
            retired: self.marks().retired,
            vanishing: self.is_vanishing(),
            fits,
            configured,
            autoscales: self.has_autoscaler() && self.marks().max_nodes.is_none(),
            count: self.count(),
            ready: self.ready(),
            unjoined: None,
        }
    }
}

/// One pool to the client: on the cloud, a pool and any that are being made to replace it.
#[derive(Clone, Debug)]
pub struct Lineage<Pool> {
    /// Never empty. The first is the one shown.
    pub members: Vec<Pool>,
    /// Where it is listed.
    position: usize,
}

/// The lineages of a cluster, each where its pool has always been listed.
#[derive(Clone, Debug)]
pub struct Lineages<Pool>(Vec<Lineage<Pool>>);

impl<Pool> std::ops::Deref for Lineages<Pool> {
    type Target = [Lineage<Pool>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<Pool: Marked> Lineages<Pool> {
    pub fn group(pools: Vec<Pool>) -> Self {
        // A late duplicate names a pool that is gone: it belongs with the pool that took over.
        let mut heirs = HashMap::new();
        for pool in pools.iter().filter(|pool| pool.role() != Role::Incoming) {
            heirs.extend(pool.marks().was.iter().map(|id| (id.clone(), pool.id().to_owned())));
        }
        for pool in &pools {
            heirs.remove(pool.id());
        }

        let mut groups: IndexMap<String, Vec<(usize, Pool)>> = IndexMap::new();
        for (place, pool) in pools.into_iter().enumerate() {
            let origin = pool.marks().replaces.as_ref().map_or(pool.id(), |id| heirs.get(id).unwrap_or(id));
            groups.entry(origin.to_owned()).or_default().push((place, pool));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        for group in &mut groups {
            // The old pool is shown for as long as it stands: an unfinished change reads as not done.
            let rank = |pool: &Pool| (pool.is_vanishing(), pool.role() == Role::Incoming, pool.marks().retired);
            group.sort_by(|(_, one), (_, other)| {
                (rank(one), id_order(one.id())).cmp(&(rank(other), id_order(other.id())))
            });
        }
        groups.sort_by_key(|group| group[0].0);

        let groups = groups.into_iter().map(|group| group.into_iter().map(|(_, pool)| pool).collect::<Vec<_>>());
        let marked_position = |members: &Vec<Pool>| members[0].marks().position;
        let (mut placed, mut listed): (Vec<_>, Vec<_>) = groups.partition(|members| marked_position(members).is_some());
        placed.sort_by_key(marked_position);
        for members in placed {
            listed.insert(marked_position(&members).unwrap_or_default().min(listed.len()), members);
        }
        Self(listed.into_iter().enumerate().map(|(position, members)| Lineage { members, position }).collect())
    }

    /// The lineage that has this id, or once had it.
    pub fn find(&self, id: &str) -> Result<Option<&Lineage<Pool>>, Problem> {
        if let Some(current) = self.iter().find(|lineage| lineage.member(id).is_some()) {
            return Ok(Some(current));
        }
        let mut heirs = self.iter().filter(|lineage| lineage.ids().any(|known| known == id));
        match (heirs.next(), heirs.next()) {
            (Some(one), Some(other)) => {
                let (id, one, other) = (quoted(id), one.shown().id(), other.shown().id());
                let reason =
                    format!("pools {one} and {other} both bear the tag of former pool {id}; use one of their ids");
                Err(Problem::refusal(Code::Conflict, reason))
            }
            (heir, _) => Ok(heir),
        }
    }

    /// For a pool that was there when the request began.
    pub fn existing(&self, id: &str) -> Result<&Lineage<Pool>, Problem> {
        self.find(id)?.ok_or_else(|| Problem::new(Code::Conflict, format!("pool {} is gone", quoted(id))))
    }

    pub fn pools(&self) -> impl Iterator<Item = &Pool> {
        self.iter().flat_map(|lineage| &lineage.members)
    }

    pub fn summaries(&self) -> Vec<PoolSummary> {
        self.iter().map(Lineage::summary).collect()
    }

    /// A name for an outgoing pool that no other has. Only marks say whose a pool is, never its name.
    pub fn temporary_name(&self, pool: &Pool, longest: usize) -> String {
        let name = pool.marks().name.as_deref().unwrap_or(pool.name());
        let others = || self.pools().filter(|other| other.id() != pool.id());
        let mut candidates = (1..=others().count() + 1).map(|attempt| {
            let suffix = if attempt == 1 { "-old".to_owned() } else { format!("-old{attempt}") };
            name.chars().take(longest - suffix.len()).collect::<String>() + &suffix
        });
        candidates.find(|candidate| others().all(|other| other.name() != candidate)).unwrap_or_default()
    }
}

impl<Pool: Marked> Lineage<Pool> {
    pub fn shown(&self) -> &Pool {
        &self.members[0]
    }

    pub fn member(&self, id: &str) -> Option<&Pool> {
        self.members.iter().find(|pool| pool.id() == id)
    }

    /// The member that an action names.
    pub fn named(&self, id: &str) -> &Pool {
        self.member(id).expect("actions name the members that were observed")
    }

    /// Whether `id` names a member that the client is not shown, as someone tidying up by hand would.
    pub fn hides(&self, id: &str) -> bool {
        self.shown().id() != id && self.member(id).is_some()
    }

    /// Every id that its pools have or had.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.members
            .iter()
            .flat_map(|pool| std::iter::once(pool.id()).chain(pool.marks().was.iter().map(String::as_str)))
    }

    /// Its real name.
    pub fn name(&self) -> &str {
        self.shown().marks().name.as_deref().unwrap_or(self.shown().name())
    }

    pub fn is_settled(&self) -> bool {
        self.members.iter().all(|pool| pool.role() == Role::Settled)
    }

    pub fn is_held(&self) -> bool {
        self.members.iter().any(|pool| pool.marks().held)
    }

    /// The live count of an autoscaled pool. The autoscaler may be moving load over already, and
    /// its additions to a new pool that `fits` stand.
    pub fn autoscaled_count(&self, fits: impl Fn(&Pool) -> bool) -> u32 {
        let successors =
            self.members.iter().filter(|pool| pool.role() == Role::Incoming && !pool.marks().retired && fits(pool));
        successors.map(Pool::count).fold(self.shown().count(), u32::max)
    }

    /// The marks of a member once it is the only one.
    pub fn settled_marks(&self, pool: &Pool) -> PoolMarks {
        PoolMarks { held: self.is_held(), ..pool.marks().lasting() }
    }

    pub fn outgoing_marks(&self, pool: &Pool) -> PoolMarks {
        let name = pool.marks().name.as_deref().unwrap_or(pool.name());
        PoolMarks { name: Some(name.to_owned()), ..self.settled_marks(pool) }
    }

    /// The marks of a new pool that is to replace `from`.
    pub fn incoming_marks(&self, from: &Pool) -> PoolMarks {
        let mut marks = self.settled_marks(from);
        marks.was.push(from.id().to_owned());
        // Processes that have each lost a new pool of their own must still take their next ones for twins.
        let origin = from.marks().replaces.as_deref().unwrap_or(from.id());
        PoolMarks { replaces: Some(origin.to_owned()), position: Some(self.position), ..marks }
    }

    /// Of the pools that are there to stay, one that is new, or else one that is not.
    fn standing(&self, is_new: bool) -> Option<&Pool> {
        self.members
            .iter()
            .find(|pool| (pool.role() == Role::Incoming) == is_new && !pool.marks().retired && !pool.is_vanishing())
    }

    /// The new pool that waits beside the one shown. A resume goes by its fields.
    pub fn hidden_successor(&self) -> Option<&Pool> {
        self.standing(true).filter(|pool| self.hides(pool.id()))
    }

    pub fn observation(&self, target: u32, member: impl Fn(&Pool) -> Member) -> Observation {
        let reversible = self.standing(false).is_some();
        Observation { members: self.members.iter().map(member).collect(), target, reversible, stalled: None }
    }

    fn summary(&self) -> PoolSummary {
        PoolSummary {
            name: self.name().to_owned(),
            ids: self.ids().map(str::to_owned).collect(),
            is_settled: self.is_settled(),
            fields: self.shown().fields(),
            original: self.standing(false).map(Pool::fields),
            successor: self.standing(true).map(Pool::fields),
        }
    }

    /// Its replacement, if one is under way or parked.
    pub fn unfinished(&self, cluster: &str) -> Option<Leftover> {
        if self.is_settled() || self.shown().is_vanishing() {
            return None;
        }
        let pools: Vec<_> =
            self.members.iter().map(|pool| format!("{} ({})", pool.id(), quoted(pool.shape()))).collect();
        let billed =
            |pool: &Pool| Billed { pool: pool.id().to_owned(), nodes: pool.count(), size: pool.shape().to_owned() };
        let name = if self.name().is_empty() { self.shown().id() } else { self.name() };
        Some(Leftover {
            cluster: cluster.to_owned(),
            pool: Some(self.shown().id().to_owned()),
            name: name.to_owned(),
            kind: LeftoverKind::Unfinished { ids: self.ids().map(str::to_owned).collect() },
            summary: format!("replace pool {}, now {}", quoted(name), pools.join(" and ")),
            billed: self.members.iter().map(billed).collect(),
        })
    }
}
