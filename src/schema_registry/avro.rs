//! Avro, through serde. The converter only fetches and registers the schemas: its own decoder panics
//! on a reference without a namespace, and reads a record that is cut short as nulls.

use std::collections::HashSet;
use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, io};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::Name;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use bytes::Bytes;
use futures::future::BoxFuture;
use schema_registry_converter::async_impl::schema_registry::{
    get_referenced_schema, get_schema_by_id, get_schema_by_subject,
};
use schema_registry_converter::schema_registry_common::{
    RegisteredSchema, SchemaType, SuppliedSchema,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::cache::Cache;
use super::failure::from_converter;
use super::{MAGIC_BYTE, Registry, SrSettings, SuppliedReference, split_schema_id, strategy};
use crate::error::{BoxError, Error, ErrorKind, Result};
use crate::processing::{Decode, Decoder, Encoder, RecordPart};
use crate::util::KIB;

/// For reading a record of a recursive schema, out of the 2 MiB of a tokio worker. Each level takes
/// about 6 KiB, or 100 KiB without optimization.
const MOST_STACK_BYTES: usize = if cfg!(debug_assertions) { 1024 * KIB } else { 768 * KIB };

/// Writes and reads `T` as Avro, through serde. Clones share the schemas that they have looked up.
///
/// A record is read with the schema that it was written with, and its fields go to those of `T` by
/// name. Others are ignored, and one that older records lack needs `#[serde(default)]` or an `Option`.
///
/// A record of a recursive schema counts as bad if it is nested too deeply for the stack: from
/// roughly 100 levels on, or 10 in a debug build.
pub struct Avro<T> {
    registry: Arc<Registry>,
    supplied: Option<Arc<SuppliedSchema>>,
    by_subject: Arc<Cache<String, WriterSchema>>,
    by_id: Arc<Cache<u32, WriterSchema>>,
    content: PhantomData<fn(T) -> T>,
}

impl<T> Avro<T> {
    /// It writes with the schema that is its subject's latest when it first does so.
    pub fn new(registry: &Registry) -> Self {
        Self {
            registry: Arc::new(registry.clone()),
            supplied: None,
            by_subject: Arc::new(Cache::new(registry.timeout)),
            by_id: Arc::new(Cache::new(registry.timeout)),
            content: PhantomData,
        }
    }

    /// Writes with this `schema` instead, which is JSON. It and the schemas that it refers to are
    /// registered before the first record of each subject.
    #[must_use]
    pub fn register(
        self,
        schema: impl Into<String>,
        references: impl IntoIterator<Item = SuppliedReference>,
    ) -> Self {
        let schema = SuppliedSchema::new(None, SchemaType::Avro, schema.into());
        let schema = schema.with_references(references.into_iter().collect());
        Self { supplied: Some(Arc::new(schema)), ..Self::new(&self.registry) }
    }

    async fn schema_for(&self, part: RecordPart<'_>) -> Result<Arc<WriterSchema>> {
        let subject = (self.registry.subject_of)(part);
        let look_up = || {
            let settings = self.registry.settings.clone();
            let strategy = strategy(&subject, self.supplied.as_deref());
            async move {
                let schema = get_schema_by_subject(&settings, &strategy).await;
                WriterSchema::load(schema.map_err(from_converter)?, &settings).await
            }
        };
        let schema = self.by_subject.get(subject.as_str(), look_up).await;
        schema.map_err(|error| error.context(format_args!("subject {subject}")))
    }

    async fn schema_with_id(&self, id: u32) -> Result<Arc<WriterSchema>> {
        let look_up = || {
            let settings = self.registry.settings.clone();
            async move {
                let schema = get_schema_by_id(id, &settings).await;
                WriterSchema::load(schema.map_err(from_converter)?, &settings).await
            }
        };
        let schema = self.by_id.get(&id, look_up).await;
        schema.map_err(|error| error.context(format_args!("schema {id}")))
    }
}

impl<T: Serialize + Sync> Encoder<T> for Avro<T> {
    fn encode<'a>(
        &'a self,
        content: &'a T,
        part: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<Option<Bytes>, BoxError>> {
        Box::pin(async move { Ok(Some(self.schema_for(part).await?.write(content)?.into())) })
    }
}

impl<T: DeserializeOwned> Decoder<T> for Avro<T> {
    fn decode<'a>(
        &'a self,
        bytes: Option<&'a [u8]>,
        _: RecordPart<'a>,
    ) -> BoxFuture<'a, Result<T, BoxError>> {
        Box::pin(async move {
            let (id, datum) = split_schema_id(Decode::decode(bytes)?)?;
            let value = self.schema_with_id(id).await?.read(datum)?;
            Ok(apache_avro::from_value(&value)?)
        })
    }
}

super::nullable!(Avro);

impl<T> Clone for Avro<T> {
    fn clone(&self) -> Self {
        Self {
            registry: self.registry.clone(),
            supplied: self.supplied.clone(),
            by_subject: self.by_subject.clone(),
            by_id: self.by_id.clone(),
            content: PhantomData,
        }
    }
}

impl<T> fmt::Debug for Avro<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Avro").field("registry", &self.registry).finish_non_exhaustive()
    }
}

struct WriterSchema {
    id: u32,
    root: Schema,
    /// Each comes after those that it refers to.
    references: Vec<Schema>,
    is_recursive: bool,
}

impl WriterSchema {
    fn new(id: u32, root: Schema, references: Vec<Schema>) -> Self {
        let is_recursive = references.iter().chain([&root]).any(|it| recurs(it, &[]));
        Self { id, root, references, is_recursive }
    }

    async fn load(root: RegisteredSchema, settings: &SrSettings) -> Result<Self> {
        if root.schema_type != SchemaType::Avro {
            let message = format!("it is {:?}, not Avro", root.schema_type);
            return Err(Error::new(ErrorKind::Encoding, message));
        }
        let id = root.id;
        let (mut unfinished, mut names, mut texts) = (vec![root], HashSet::new(), Vec::new());
        while let Some(mut schema) = unfinished.pop() {
            let Some(reference) = schema.references.pop() else {
                texts.push(schema.schema);
                continue;
            };
            unfinished.push(schema);
            if names.insert(reference.name.clone()) {
                let referenced = get_referenced_schema(settings, &reference).await;
                unfinished.push(referenced.map_err(from_converter)?);
            }
        }
        let root = texts.pop().expect("the root is finished last");
        let (root, references) = Schema::parse_str_with_list(&root, texts)
            .map_err(|it| Error::new(ErrorKind::Encoding, "it is not valid Avro").caused_by(it))?;
        if references.iter().chain([&root]).any(|it| is_endless(it, &[])) {
            let message = "a record in it always contains itself, so no value can end";
            return Err(Error::new(ErrorKind::Encoding, message));
        }
        Ok(Self::new(id, root, references))
    }

    fn schemata(&self) -> Vec<&Schema> {
        self.references.iter().chain([&self.root]).collect()
    }

    /// Confluent's serializers write the schema `"bytes"` without Avro's length.
    fn is_bare_bytes(&self) -> bool {
        matches!(self.root, Schema::Bytes)
    }

    fn write(&self, content: &impl Serialize) -> Result<Vec<u8>, BoxError> {
        let mut framed = vec![MAGIC_BYTE];
        framed.extend(self.id.to_be_bytes());
        let start = framed.len();
        let writer = GenericDatumWriter::builder(&self.root).schemata(self.schemata())?.build()?;
        writer.write_ser(&mut framed, content)?;
        if self.is_bare_bytes() {
            let continued = framed[start..].iter().take_while(|byte| **byte >= 0x80).count();
            framed.drain(start..=start + continued);
        }
        Ok(framed)
    }

    fn read(&self, datum: &[u8]) -> Result<Value, BoxError> {
        if self.is_bare_bytes() {
            return Ok(Value::Bytes(datum.into()));
        }
        let reader = GenericDatumReader::builder(&self.root).writer_schemata(self.schemata())?;
        let stack_start = self.is_recursive.then(stack_position);
        let mut datum = Datum { rest: datum, stack_start, fault: None };
        let value = reader.build()?.read_value(&mut datum);
        match datum.fault {
            Some(fault) => Err(fault.into()),
            None => Ok(value?),
        }
    }
}

/// Whether `schema` names a record that it lies within. No other cycle is possible, since a name is
/// defined before it is used.
fn recurs(schema: &Schema, enclosing: &[&str]) -> bool {
    match schema {
        Schema::Ref { name } => enclosing.contains(&name.name()),
        Schema::Array(array) => recurs(&array.items, enclosing),
        Schema::Map(map) => recurs(&map.types, enclosing),
        Schema::Union(union) => union.variants().iter().any(|it| recurs(it, enclosing)),
        Schema::Record(record) => {
            let enclosing = [enclosing, &[record.name.name()]].concat();
            record.fields.iter().any(|field| recurs(&field.schema, &enclosing))
        }
        _ => false,
    }
}

/// Whether a record lies within itself with nothing between that could end the nesting. Reading it
/// might take no byte, and so never reach the guard in [`Datum`].
fn is_endless(schema: &Schema, enclosing: &[&Name]) -> bool {
    match schema {
        Schema::Ref { name } => enclosing.contains(&name),
        Schema::Array(array) => is_endless(&array.items, &[]),
        Schema::Map(map) => is_endless(&map.types, &[]),
        Schema::Union(union) => union.variants().iter().any(|it| is_endless(it, &[])),
        Schema::Record(record) => {
            let enclosing = [enclosing, &[&record.name]].concat();
            record.fields.iter().any(|field| is_endless(&field.schema, &enclosing))
        }
        _ => false,
    }
}

/// Guards `apache_avro`'s reader from the two inputs that it does not refuse. It takes the end of
/// the input for a null, and follows a recursive schema until the stack overflows, which aborts.
struct Datum<'a> {
    rest: &'a [u8],
    stack_start: Option<usize>,
    fault: Option<&'static str>,
}

impl io::Read for Datum<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.len() > self.rest.len() {
            self.fault = Some("it ends before its schema does");
        } else if self
            .stack_start
            .is_some_and(|it| it.abs_diff(stack_position()) > MOST_STACK_BYTES)
        {
            self.fault = Some("it is nested too deeply");
        }
        match self.fault {
            Some(fault) => Err(io::Error::other(fault)),
            None => self.rest.read(buffer),
        }
    }
}

fn stack_position() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema(text: &str) -> WriterSchema {
        WriterSchema::new(7, Schema::parse_str(text).unwrap(), Vec::new())
    }

    #[test]
    fn a_record_that_is_cut_short_is_not_read_as_nulls() {
        let schema = schema(
            r#"{"type": "record", "name": "R", "fields": [{"name": "a", "type": "string"},
                {"name": "b", "type": "boolean"}, {"name": "c", "type": ["null", "string"]}]}"#,
        );
        let datum = b"\x04hi\x01\x02\x04ho";
        schema.read(datum).unwrap();
        for end in 0..datum.len() {
            let error = schema.read(&datum[..end]).unwrap_err();
            assert_eq!(error.to_string(), "it ends before its schema does");
        }
    }

    #[test]
    fn nesting_is_read_or_refused_but_never_overflows_the_stack() {
        let schema = schema(
            r#"{"type": "record", "name": "L", "fields": [{"name": "next", "type": ["null", "L"]}]}"#,
        );
        let refusal =
            (0..).find_map(|depth| match schema.read(&[vec![2; depth], vec![0]].concat()) {
                Ok(value) => {
                    apache_avro::from_value::<serde_json::Value>(&value).map(|_| None).unwrap()
                }
                Err(error) => Some((depth, error.to_string())),
            });
        let (depth, error) = refusal.unwrap();
        assert!(depth > 5, "{depth}");
        assert_eq!(error, "it is nested too deeply");
        assert_eq!(schema.read(&vec![2; 1 << 20]).unwrap_err().to_string(), error);
    }

    #[test]
    fn a_schema_that_only_repeats_a_name_has_no_limit_on_nesting() {
        let schema = schema(
            r#"{"type": "record", "name": "R", "fields": [
                {"name": "a", "type": {"type": "record", "name": "A", "fields": []}},
                {"name": "b", "type": "A"}]}"#,
        );
        assert!(!schema.is_recursive);
    }

    #[test]
    fn only_a_record_that_must_contain_itself_is_endless() {
        let with = |next: &str| {
            format!(
                r#"{{"type": "record", "name": "L", "namespace": "n", "fields": [{{"name": "next", "type": {next}}}]}}"#
            )
        };
        let is_so = |text: &str| is_endless(&schema(text).root, &[]);
        assert!(is_so(&with(r#""L""#)) && is_so(&format!(r#"["null", {}]"#, with(r#""n.L""#))));
        assert!(
            !is_so(&with(r#"["null", "L"]"#))
                && !is_so(&with(r#"{"type": "array", "items": "L"}"#))
        );
    }

    #[test]
    fn bare_bytes_have_no_length() {
        struct Blob([u8; 200]);
        impl Serialize for Blob {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.serialize_bytes(&self.0)
            }
        }
        let schema = schema(r#""bytes""#);
        let framed = schema.write(&Blob([0xff; 200])).unwrap();
        assert_eq!(framed, [&[0, 0, 0, 0, 7], &[0xff; 200][..]].concat());
        assert_eq!(schema.read(&framed[5..]).unwrap(), Value::Bytes(vec![0xff; 200]));
    }
}
