//! How an expression travels inside one of our operators.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::error::Result as PlanResult;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::PhysicalExpr;
use datafusion_proto::physical_plan::{
    PhysicalExtensionCodec, PhysicalPlanDecodeContext, PhysicalProtoConverterExtension,
};
use datafusion_proto::protobuf::PhysicalExprNode;
use prost_plans::Message;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// DataFusion's own protobuf message.
#[derive(Serialize, Deserialize)]
pub(super) struct SentExpr(Vec<u8>);

#[derive(Clone, Copy)]
pub(super) struct Packer<'a> {
    pub codec: &'a dyn PhysicalExtensionCodec,
    pub converter: &'a dyn PhysicalProtoConverterExtension,
}

#[derive(Clone, Copy)]
pub(super) struct Unpacker<'a> {
    pub codec: &'a dyn PhysicalExtensionCodec,
    pub converter: &'a dyn PhysicalProtoConverterExtension,
    pub context: &'a TaskContext,
}

impl Packer<'_> {
    pub(super) fn pack(self, expr: &Arc<dyn PhysicalExpr>) -> PlanResult<SentExpr> {
        let message = self.converter.physical_expr_to_proto(expr, self.codec)?;
        Ok(SentExpr(message.encode_to_vec()))
    }
}

impl Unpacker<'_> {
    pub(super) fn unpack(
        self,
        expr: &SentExpr,
        schema: &Schema,
    ) -> PlanResult<Arc<dyn PhysicalExpr>> {
        let message = PhysicalExprNode::decode(&expr.0[..])
            .map_err(|error| Error::failed("cannot read a plan", error.to_string()))?;
        let context = PhysicalPlanDecodeContext::new(self.context, self.codec);
        self.converter
            .proto_to_physical_expr(&message, schema, &context)
    }
}
