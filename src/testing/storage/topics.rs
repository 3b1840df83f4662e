//! Making, finding and removing topics.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Marker;
use super::config::TopicConfig;
use super::log::{Appended, Incoming};
use super::partition::Partition;
use crate::error::ErrorCode;
use crate::testing::brokers::Brokers;
use crate::testing::refusal::{Refusal, refuse};
use crate::testing::settings::{BrokerSettings, MAX_PARTITIONS};
use crate::types::{NodeId, TopicId, invalid_topic_name};
use crate::wire::messages::CreatableTopic;

pub(in crate::testing) struct Topic {
    pub(in crate::testing) name: String,
    pub(in crate::testing) id: TopicId,
    pub(in crate::testing) config: TopicConfig,
    pub(in crate::testing) partitions: Vec<Partition>,
}

impl Topic {
    pub(in crate::testing) fn partition(&self, index: i32) -> Result<&Partition, ErrorCode> {
        self.partitions.get(index as usize).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }
}

/// What a new topic was given.
pub(in crate::testing) struct Layout {
    pub(in crate::testing) id: TopicId,
    pub(in crate::testing) partitions: i32,
    pub(in crate::testing) replication_factor: i16,
}

pub(in crate::testing) struct Topics {
    by_name: BTreeMap<String, Topic>,
    names: BTreeMap<TopicId, String>,
    last_id: TopicId,
    partition_count: usize,
    /// How many more bytes the logs may hold. Markers are written even if there is none.
    room: i64,
}

impl Topics {
    /// In a request, leaves a count to the broker.
    pub(in crate::testing) const DEFAULT: i16 = -1;

    pub(in crate::testing) fn new(cluster: u16, room: usize) -> Self {
        let last_id = TopicId(u128::from_be_bytes(*b"klamm\0\0\0\0\0\0\0\0\0\0\0"));
        let last_id = TopicId(last_id.0 | u128::from(cluster) << 64);
        let room = room.try_into().unwrap_or(i64::MAX);
        Self { by_name: BTreeMap::new(), names: BTreeMap::new(), last_id, partition_count: 0, room }
    }

    pub(in crate::testing) fn iter(&self) -> impl Iterator<Item = &Topic> {
        self.by_name.values()
    }

    /// The topic that a request names by its id or, in older versions, by its name.
    pub(in crate::testing) fn find(&self, name: &str, id: TopicId) -> Result<&Topic, ErrorCode> {
        let name = match id.is_known() {
            true => self.names.get(&id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?,
            false => name,
        };
        self.by_name.get(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    pub(in crate::testing) fn get(&self, name: &str) -> Result<&Topic, Refusal> {
        self.by_name.get(name).ok_or_else(|| unknown(format_args!("topic {name}")))
    }

    pub(in crate::testing) fn get_mut(&mut self, name: &str) -> Result<&mut Topic, Refusal> {
        self.by_name.get_mut(name).ok_or_else(|| unknown(format_args!("topic {name}")))
    }

    pub(in crate::testing) fn partition_mut(
        &mut self,
        name: &str,
        index: i32,
    ) -> Result<&mut Partition, Refusal> {
        let partition = self.get_mut(name)?.partitions.get_mut(index as usize);
        partition.ok_or_else(|| unknown(format_args!("partition {name}-{index}")))
    }

    pub(in crate::testing) fn create(
        &mut self,
        request: &CreatableTopic,
        validate_only: bool,
        brokers: &Brokers,
        settings: &BrokerSettings,
    ) -> Result<Layout, Refusal> {
        let name = &request.name;
        if let Some(problem) = invalid_topic_name(name) {
            return refuse(ErrorCode::INVALID_TOPIC_EXCEPTION, problem);
        } else if self.by_name.contains_key(name) {
            return refuse(ErrorCode::TOPIC_ALREADY_EXISTS, format!("topic {name} already exists"));
        } else if settings.is_strict {
            self.check_name(name)?;
        }
        // No property takes this, so it is refused wherever values are checked.
        let text = |value: &Option<String>| value.clone().unwrap_or_else(|| "null".into());
        let overrides = request.configs.iter().map(|it| (it.name.clone(), text(&it.value)));
        let config = TopicConfig::new(overrides.collect(), settings)?;
        let replicas = match request.assignments.is_empty() {
            true => self.choose_replicas(request, brokers, settings)?,
            false => given_replicas(request, brokers)?,
        };
        self.check_room_for(replicas.len())?;
        let (partitions, replication_factor) = (replicas.len() as i32, replicas[0].len() as i16);
        if validate_only {
            return Ok(Layout { id: TopicId::UNKNOWN, partitions, replication_factor });
        }

        self.last_id.0 += 1;
        self.partition_count += replicas.len();
        let replicas = replicas.into_iter().map(|ids| Partition::new(ids, brokers));
        let topic =
            Topic { name: name.clone(), id: self.last_id, config, partitions: replicas.collect() };
        self.names.insert(topic.id, name.clone());
        self.by_name.insert(name.clone(), topic);
        Ok(Layout { id: self.last_id, partitions, replication_factor })
    }

    /// Kafka's metrics write `.` as `_`, so names must differ in more than that.
    fn check_name(&self, name: &str) -> Result<(), Refusal> {
        let unified = |byte| if byte == b'.' { b'_' } else { byte };
        let collides = |other: &&String| other.bytes().map(unified).eq(name.bytes().map(unified));
        if name == "__cluster_metadata" {
            refuse(ErrorCode::INVALID_REQUEST, format!("{name} is the controllers' own topic"))
        } else if let Some(other) = self.by_name.keys().find(collides) {
            let message = format!("topic {name} collides with {other}: '.' and '_' count as one");
            refuse(ErrorCode::INVALID_TOPIC_EXCEPTION, message)
        } else {
            Ok(())
        }
    }

    fn choose_replicas(
        &self,
        request: &CreatableTopic,
        brokers: &Brokers,
        settings: &BrokerSettings,
    ) -> Result<Vec<Vec<NodeId>>, Refusal> {
        let available = brokers.values().len() as i16;
        let copies = match request.replication_factor {
            Self::DEFAULT => settings.replication_factor.unwrap_or(available.min(3)),
            copies => copies,
        };
        let is_default = request.num_partitions == i32::from(Self::DEFAULT);
        let count = if is_default { settings.partitions } else { request.num_partitions };
        if !(1..=available).contains(&copies) {
            let message = format!(
                "a replication factor of {copies} is impossible with {available} broker(s)"
            );
            return refuse(ErrorCode::INVALID_REPLICATION_FACTOR, message);
        } else if count < 1 {
            let message = format!("the number of partitions must be positive, not {count}");
            return refuse(ErrorCode::INVALID_PARTITIONS, message);
        }
        Ok(place(self.check_room_for(count as usize)?, copies as usize, brokers).collect())
    }

    /// Returns the numbers that so many more partitions would have in the cluster.
    fn check_room_for(&self, partitions: usize) -> Result<Range<usize>, Refusal> {
        if self.partition_count + partitions > MAX_PARTITIONS {
            let message = format!("the test cluster holds at most {MAX_PARTITIONS} partitions");
            return refuse(ErrorCode::POLICY_VIOLATION, message);
        }
        Ok(self.partition_count..self.partition_count + partitions)
    }

    /// The numbers that the added partitions would get.
    pub(in crate::testing) fn check_growth(
        &self,
        name: &str,
        total: i32,
    ) -> Result<Range<usize>, Refusal> {
        let count = self.get(name)?.partitions.len();
        let Some(added) = usize::try_from(total).ok().and_then(|it| it.checked_sub(count)) else {
            let message = format!("topic {name} has {count} partitions, and cannot shrink");
            return refuse(ErrorCode::INVALID_PARTITIONS, message);
        };
        self.check_room_for(added)
    }

    pub(in crate::testing) fn grow(
        &mut self,
        name: &str,
        total: i32,
        brokers: &Brokers,
    ) -> Result<(), Refusal> {
        let numbers = self.check_growth(name, total)?;
        self.partition_count = numbers.end;
        let partitions = &mut self.get_mut(name)?.partitions;
        let replicas = place(numbers, partitions[0].replicas.len(), brokers);
        partitions.extend(replicas.map(|ids| Partition::new(ids, brokers)));
        Ok(())
    }

    pub(in crate::testing) fn delete(&mut self, name: &str) -> Result<(), Refusal> {
        let topic = self.by_name.remove(name);
        let topic = topic.ok_or_else(|| unknown(format_args!("topic {name}")))?;
        self.names.remove(&topic.id);
        self.partition_count -= topic.partitions.len();
        for mut partition in topic.partitions {
            self.room += partition.log.delete_before(i64::MAX);
        }
        Ok(())
    }

    pub(in crate::testing) fn append(
        &mut self,
        name: &str,
        index: i32,
        batch: Incoming,
        must_start_at_zero: bool,
    ) -> Result<Appended, Refusal> {
        let mut room = self.room;
        let partition = self.partition_mut(name, index)?;
        let appended = partition.log.append(batch, must_start_at_zero, partition.epoch, &mut room);
        self.room = room;
        appended
    }

    /// Ends a transaction in a partition, unless that has been deleted.
    pub(in crate::testing) fn mark(&mut self, name: &str, index: i32, marker: Marker) {
        if let Ok(partition) = self.partition_mut(name, index) {
            self.room -= partition.log.mark(marker, partition.epoch);
        }
    }

    pub(in crate::testing) fn is_overfull(&self) -> bool {
        self.room < 0
    }

    pub(in crate::testing) fn delete_records(
        &mut self,
        name: &str,
        index: i32,
        offset: i64,
    ) -> Result<(), Refusal> {
        let log = &mut self.partition_mut(name, index)?.log;
        if !(0..=log.end()).contains(&offset) {
            let message = format!("{name}-{index} ends at {}, and has no {offset}", log.end());
            return refuse(ErrorCode::OFFSET_OUT_OF_RANGE, message);
        }
        let freed = log.delete_before(offset);
        self.room += freed;
        Ok(())
    }

    /// Forgets the producers whose last timestamp is `cutoff` or older.
    pub(in crate::testing) fn expire_producers(&mut self, cutoff: i64) {
        let partitions = self.by_name.values_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|partition| partition.log.expire_producers(cutoff));
    }

    pub(in crate::testing) fn elect_leaders(&mut self, brokers: &Brokers) {
        let partitions = self.by_name.values_mut().flat_map(|topic| &mut topic.partitions);
        partitions.for_each(|partition| partition.elect(brokers));
    }
}

fn unknown(what: std::fmt::Arguments<'_>) -> Refusal {
    Refusal::new(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, format!("{what} does not exist"))
}

/// Spreads leaders and replicas evenly over the brokers.
fn place(
    numbers: Range<usize>,
    copies: usize,
    brokers: &Brokers,
) -> impl Iterator<Item = Vec<NodeId>> {
    numbers.map(move |number| brokers.rotation(number).into_iter().take(copies).collect())
}

fn given_replicas(
    request: &CreatableTopic,
    brokers: &Brokers,
) -> Result<Vec<Vec<NodeId>>, Refusal> {
    if request.num_partitions != i32::from(Topics::DEFAULT)
        || request.replication_factor != Topics::DEFAULT
    {
        let message = "with assignments, the partition count and replication factor must be -1";
        return refuse(ErrorCode::INVALID_REQUEST, message);
    }
    let mut assignments = request.assignments.clone();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    let copies = assignments[0].broker_ids.len().max(1);
    for (index, assignment) in (0..).zip(&assignments) {
        let ids = &assignment.broker_ids;
        let known: BTreeSet<_> = ids.iter().filter(|id| brokers.get(**id).is_some()).collect();
        if assignment.partition_index != index || [ids.len(), known.len()] != [copies; 2] {
            let message =
                format!("partition {index} needs one list of {copies} different, existing brokers");
            return refuse(ErrorCode::INVALID_REPLICA_ASSIGNMENT, message);
        }
    }
    Ok(assignments.into_iter().map(|assignment| assignment.broker_ids).collect())
}
