//! Protobuf's JSON mapping, written straight from a message's binary form.
//!
//! A `DynamicMessage` would take over 50 bytes for each number of a profile. This takes none.

use std::iter::Peekable;

use prost::encoding::{WireType, decode_key, decode_varint};
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};
use serde::ser::{Error, SerializeMap};
use serde::{Serialize, Serializer};

/// A message as prost encodes it: without defaults, and with the elements of each list in a row.
pub(super) struct Message<'a> {
    pub descriptor: MessageDescriptor,
    pub bytes: &'a [u8],
}

/// One value on the wire.
#[derive(Clone, Copy)]
enum Wire<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The numbers and values of a message's fields.
#[derive(Clone)]
struct Fields<'a>(&'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = (u32, Wire<'a>);

    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let (number, wire_type) = decode_key(&mut self.0).ok()?;
        let value = match wire_type {
            WireType::Varint => Wire::Number(decode_varint(&mut self.0).ok()?),
            WireType::SixtyFourBit => {
                Wire::Number(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
            }
            WireType::ThirtyTwoBit => {
                Wire::Number(u32::from_le_bytes(self.0.split_off(..4)?.try_into().ok()?).into())
            }
            _ => {
                let length = decode_varint(&mut self.0).ok()? as usize;
                Wire::Bytes(self.0.split_off(..length)?)
            }
        };
        Some((number, value))
    }
}

impl Serialize for Message<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut object, mut fields) = (serializer.serialize_map(None)?, Fields(self.bytes).peekable());
        while let Some(&(number, value)) = fields.peek() {
            let field = self.descriptor.get_field(number).ok_or_else(|| S::Error::custom("unknown field"))?;
            if field.is_list() {
                object.serialize_entry(field.json_name(), &List(&field, fields.clone()))?;
            } else {
                object.serialize_entry(field.json_name(), &Value(&field.kind(), value))?;
            }
            while fields.next_if(|(next, _)| *next == number).is_some() {}
        }
        object.end()
    }
}

/// A repeated field, and the message from its first element on.
struct List<'a, 'b>(&'a FieldDescriptor, Peekable<Fields<'b>>);

impl Serialize for List<'_, '_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (Self(field, fields), kind) = (self, self.0.kind());
        let mut values = fields.clone().take_while(|(number, _)| *number == field.number()).map(|it| it.1);
        if !field.is_packed() {
            return serializer.collect_seq(values.map(|value| Value(&kind, value)));
        }
        let (Kind::Int64 | Kind::Uint64, Some(Wire::Bytes(mut packed))) = (&kind, values.next()) else {
            return Err(S::Error::custom(format!("no JSON for a list of {kind:?}")));
        };
        let numbers = std::iter::from_fn(|| (!packed.is_empty()).then(|| decode_varint(&mut packed).ok())?);
        serializer.collect_seq(numbers.map(|number| Value(&kind, Wire::Number(number))))
    }
}

struct Value<'a>(&'a Kind, Wire<'a>);

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (self.0, self.1) {
            // As text, since JavaScript's numbers have only 53 bits.
            (Kind::Int64, Wire::Number(number)) => serializer.collect_str(&number.cast_signed()),
            (Kind::Uint64, Wire::Number(number)) => serializer.collect_str(&number),
            (Kind::Bool, Wire::Number(number)) => serializer.serialize_bool(number != 0),
            (Kind::Double, Wire::Number(bits)) => serializer.serialize_f64(f64::from_bits(bits)),
            (Kind::Enum(names), Wire::Number(number)) => match names.get_value(number as i32) {
                Some(value) => serializer.serialize_str(value.name()),
                None => serializer.serialize_i32(number as i32),
            },
            (Kind::String, Wire::Bytes(text)) => serializer.serialize_str(&String::from_utf8_lossy(text)),
            (Kind::Message(descriptor), Wire::Bytes(bytes)) => {
                Message { descriptor: descriptor.clone(), bytes }.serialize(serializer)
            }
            (kind, _) => Err(S::Error::custom(format!("no JSON for {kind:?}"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use profiler_proto::pyroscope::FILE_DESCRIPTOR_SET;
    use prost::Message as _;
    use prost_reflect::{DescriptorPool, DynamicMessage, Value};

    use super::*;

    fn any_value(kind: &Kind, random: &mut Rng) -> Value {
        let number = random.u64(..) >> random.u32(..64);
        match kind {
            Kind::Int64 => Value::I64(number.cast_signed()),
            Kind::Uint64 => Value::U64(number),
            Kind::Bool => Value::Bool(random.bool()),
            Kind::Double => Value::F64(number as f64 / 7.0),
            Kind::Enum(_) => Value::EnumNumber(random.i32(-1..6)),
            Kind::String => Value::String((0..number % 4).map(|_| random.char('\0'..'\u{100}')).collect()),
            Kind::Message(descriptor) => Value::Message(any_message(descriptor, random)),
            _ => panic!("the service has a field of {kind:?}: teach `Value` its JSON"),
        }
    }

    fn any_message(descriptor: &MessageDescriptor, random: &mut Rng) -> DynamicMessage {
        let mut message = DynamicMessage::new(descriptor.clone());
        for field in descriptor.fields() {
            let mut values: Vec<_> =
                (0..random.usize(..4)).map(|_| any_value(&field.kind(), random)).collect();
            let value = if field.is_list() { Some(Value::List(values)) } else { values.pop() };
            value.into_iter().for_each(|value| message.set_field(&field, value));
        }
        message
    }

    #[test]
    fn every_message_of_the_service_reads_as_prost_reflect_writes_it() {
        let (pool, mut random) = (DescriptorPool::decode(FILE_DESCRIPTOR_SET).unwrap(), Rng::with_seed(1));
        for descriptor in (0..50)
            .flat_map(|_| pool.all_messages())
            .filter(|it| !it.parent_file().name().ends_with("push.proto"))
        {
            let message = any_message(&descriptor, &mut random);
            let ours = serde_json::to_string(&Message { descriptor, bytes: &message.encode_to_vec() });
            assert_eq!(ours.unwrap(), serde_json::to_string(&message).unwrap());
        }
    }
}
