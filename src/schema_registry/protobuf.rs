//! Protobuf, through `prost`. A message follows a prefix of the magic byte, the schema's id and the
//! message's indexes in that schema. The converter is asked once for each prefix.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use prost::Message;
use schema_registry_converter::async_impl::proto_raw::{ProtoRawDecoder, ProtoRawEncoder};
use schema_registry_converter::schema_registry_common::{SchemaType, SuppliedSchema};

use super::cache::Cache;
use super::failure::from_converter;
use super::{Registry, SuppliedReference, split_schema_id, strategy};
use crate::error::{BoxError, Result};
use crate::processing::{Decode, Decoder, Encoder, RecordPart};

/// There is an index for each level at which the message's type is nested.
const MOST_INDEXES: usize = 100;

/// Writes and reads `T`, a message of `prost` 0.14. Clones share what they have looked up.
pub struct Protobuf<T> {
    registry: Arc<Registry>,
    name: Arc<str>,
    supplied: Option<Arc<SuppliedSchema>>,
    prefix_by_subject: Arc<Cache<String, Vec<u8>>>,
    name_by_prefix: Arc<Cache<Vec<u8>, String>>,
    content: PhantomData<fn(T) -> T>,
}

impl<T> Protobuf<T> {
    /// For the message with this full `name`, such as `shop.Order`. A record that holds another
    /// message is bad, even if its bytes would pass for a `T`.
    ///
    /// It writes with the schema that is its subject's latest when it first does so.
    pub fn new(registry: &Registry, name: &str) -> Self {
        Self {
            registry: Arc::new(registry.clone()),
            name: name.into(),
            supplied: None,
            prefix_by_subject: Arc::new(Cache::new(registry.timeout)),
            name_by_prefix: Arc::new(Cache::new(registry.timeout)),
            content: PhantomData,
        }
    }

    /// Writes with this `schema` instead, the text of the `.proto` file that `T` was made from. It and
    /// the files that it imports are registered before the first record of each subject.
    #[must_use]
    pub fn register(
        self,
        schema: impl Into<String>,
        references: impl IntoIterator<Item = SuppliedReference>,
    ) -> Self {
        let schema = SuppliedSchema::new(None, SchemaType::Protobuf, schema.into());
        let schema = schema.with_references(references.into_iter().collect());
        Self { supplied: Some(Arc::new(schema)), ..Self::new(&self.registry, &self.name) }
    }

    async fn prefix_for(&self, part: RecordPart<'_>) -> Result<Arc<Vec<u8>>> {
        let subject = (self.registry.subject_of)(part);
        let look_up = || {
            let encoder = ProtoRawEncoder::new(self.registry.settings.clone());
            let (name, strategy) =
                (self.name.clone(), strategy(&subject, self.supplied.as_deref()));
            async move { encoder.encode(&[], &name, strategy).await.map_err(from_converter) }
        };
        let prefix = self.prefix_by_subject.get(subject.as_str(), look_up).await;
        prefix.map_err(|error| error.context(format_args!("subject {subject}")))
    }

    async fn name_at(&self, id: u32, prefix: &[u8]) -> Result<Arc<String>> {
        let look_up = || {
            let decoder = ProtoRawDecoder::new(self.registry.settings.clone());
            let prefix = prefix.to_vec();
            async move {
                let message = decoder.decode(Some(&prefix)).await.map_err(from_converter)?;
                Ok(message.expect("only null has no message").full_name.to_string())
            }
        };
        let name = self.name_by_prefix.get(prefix, look_up).await;
        name.map_err(|error| error.context(format_args!("schema {id}")))
    }
}

/// What follows the indexes. They are a count and that many numbers, all as zigzag varints.
fn skip_indexes(mut bytes: &[u8]) -> Option<&[u8]> {
    let mut next = || {
        let before = bytes.len();
        let zigzag = prost::decode_length_delimiter(&mut bytes).ok()?;
        let is_i32 = before - bytes.len() <= 5 && u32::try_from(zigzag).is_ok();
        (is_i32 && zigzag % 2 == 0).then_some(zigzag / 2)
    };
    for _ in 0..next().filter(|count| *count <= MOST_INDEXES)? {
        next()?;
    }
    Some(bytes)
}

impl<T: Message> Encoder<T> for Protobuf<T> {
    fn encode<'a>(
        &'a self,
        content: &'a T,
        part: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<Option<Bytes>, BoxError>> {
        Box::pin(async move {
            let prefix = self.prefix_for(part).await?;
            let mut framed = Vec::with_capacity(prefix.len() + content.encoded_len());
            framed.extend_from_slice(&prefix);
            content.encode(&mut framed)?;
            Ok(Some(framed.into()))
        })
    }
}

impl<T: Message + Default> Decoder<T> for Protobuf<T> {
    fn decode<'a>(
        &'a self,
        bytes: Option<&'a [u8]>,
        _: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<T, BoxError>> {
        Box::pin(async move {
            let framed: &[u8] = Decode::decode(bytes)?;
            let (id, rest) = split_schema_id(framed)?;
            let message = skip_indexes(rest).ok_or("its message indexes are malformed")?;
            let name = self.name_at(id, &framed[..framed.len() - message.len()]).await?;
            if **name != *self.name {
                return Err(format!("it is a {name}, not a {}", self.name).into());
            }
            Ok(T::decode(message)?)
        })
    }
}

super::nullable!(Protobuf);

impl<T> Clone for Protobuf<T> {
    fn clone(&self) -> Self {
        Self {
            registry: self.registry.clone(),
            name: self.name.clone(),
            supplied: self.supplied.clone(),
            prefix_by_subject: self.prefix_by_subject.clone(),
            name_by_prefix: self.name_by_prefix.clone(),
            content: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Protobuf<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut debug = f.debug_struct("Protobuf");
        debug.field("registry", &self.registry).field("name", &self.name).finish_non_exhaustive()
    }
}
