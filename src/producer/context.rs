//! What a producer's handles and tasks share outside its lock.

use std::sync::Arc;

use super::compress::Compressors;
use super::lanes::Directory;
use super::partitioner::Partitioner;
use crate::cluster::Cluster;
use crate::config::Settings;

pub(super) struct Context {
    pub(super) cluster: Cluster,
    pub(super) settings: Settings,
    pub(super) directory: Arc<Directory>,
    pub(super) partitioner: Option<Arc<dyn Partitioner>>,
    pub(super) compressors: Option<Arc<Compressors>>,
}
