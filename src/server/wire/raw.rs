//! The binary layout that REST's binary extension and gRPC's raw contents share.

use super::element::Element;
use crate::engine::elements::with_elements;
use crate::server::error::{Result, invalid};
use crate::tensor::{Data, DataType};

pub fn read(bytes: &[u8], datatype: DataType, count: usize) -> Result<Data> {
    let mut data = Data::zeros(datatype, 0);
    let fits =
        with_elements!(&mut data, elements => Element::read_raw(bytes, count).map(|read| *elements = read));
    let given = bytes.len();
    match (fits, datatype.width()) {
        (Some(()), _) => Ok(data),
        (None, Some(width)) => Err(invalid!(
            "its shape needs {count} {datatype} values, or {} bytes, but {given} bytes were sent",
            count.saturating_mul(width)
        )),
        (None, None) => Err(invalid!(
            "its shape needs {count} strings, each after its length in 4 bytes, which the {given} bytes sent are not"
        )),
    }
}

pub fn write(data: &Data, out: &mut Vec<u8>) {
    with_elements!(data, elements => Element::write_raw(elements, out));
}

/// How many bytes [`write`] writes.
pub fn size(data: &Data) -> usize {
    match data {
        Data::Bytes(strings) => strings.iter().map(|string| size_of::<u32>() + string.len()).sum(),
        other => super::held_bytes(other),
    }
}
