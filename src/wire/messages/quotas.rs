//! Describing and changing client quotas.

use crate::error::ErrorCode;

structs! {
    struct DescribeClientQuotasRequest {
        components: Vec<QuotaFilterComponent>,
        strict: bool,
    }

    struct QuotaFilterComponent {
        entity_type: String,
        match_type: i8,
        match_: Option<String>,
    }

    struct DescribeClientQuotasResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        entries: Option<Vec<DescribedQuotas>>,
    }

    struct DescribedQuotas {
        entity: Vec<QuotaEntityPart>,
        values: Vec<QuotaValue>,
    }

    struct QuotaEntityPart {
        entity_type: String,
        entity_name: Option<String>,
    }

    struct QuotaValue {
        key: String,
        value: f64,
    }

    struct AlterClientQuotasRequest {
        entries: Vec<QuotaAlteration>,
        validate_only: bool,
    }

    struct QuotaAlteration {
        entity: Vec<QuotaEntityPart>,
        ops: Vec<QuotaOperation>,
    }

    struct QuotaOperation {
        key: String,
        value: f64,
        remove: bool,
    }

    struct AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<QuotaAlterationResult>,
    }

    struct QuotaAlterationResult {
        error_code: ErrorCode,
        error_message: Option<String>,
        entity: Vec<QuotaEntityPart>,
    }
}

impl QuotaFilterComponent {
    pub(crate) const EXACT: i8 = 0;
    pub(crate) const DEFAULT: i8 = 1;
}
