//! A remote file of any size, which is written as a stream and appears only when it is whole.

use std::io::{self, Write};

use bytes::Bytes;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tokio::runtime::Handle;

use super::bucket::{Bucket, key};
use super::hdfs::{Hdfs, NewFile};

/// S3 allows 10,000 parts, so a file can reach 625 GiB.
const PART_BYTES: usize = 64 << 20;

pub(crate) struct Upload<'a>(UploadTarget<'a>);

enum UploadTarget<'a> {
    Object(Box<BufWriter>, &'a Handle),
    File(Box<NewFile<'a>>),
}

impl<'a> Upload<'a> {
    pub(super) fn to_bucket(bucket: &Bucket, name: &str, runtime: &'a Handle) -> Self {
        let key = key(&bucket.prefix, name);
        let writer = BufWriter::with_capacity(bucket.store.clone(), key, PART_BYTES);
        Self(UploadTarget::Object(
            writer.with_max_concurrency(2).into(),
            runtime,
        ))
    }

    pub(super) fn to_hdfs(hdfs: &'a Hdfs, name: &str) -> io::Result<Self> {
        Ok(Self(UploadTarget::File(hdfs.begin(name)?.into())))
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        match self.0 {
            UploadTarget::Object(mut writer, runtime) => runtime.block_on(writer.shutdown()),
            UploadTarget::File(mut file) => file.finish(),
        }
    }

    pub(crate) fn abort(self) -> io::Result<()> {
        match self.0 {
            UploadTarget::Object(mut writer, runtime) => Ok(runtime.block_on(writer.abort())?),
            UploadTarget::File(file) => file.abort(),
        }
    }
}

impl Write for Upload<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let owned = Bytes::copy_from_slice(bytes);
        match &mut self.0 {
            UploadTarget::Object(writer, runtime) => runtime.block_on(writer.put(owned))?,
            UploadTarget::File(file) => file.push(owned)?,
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
