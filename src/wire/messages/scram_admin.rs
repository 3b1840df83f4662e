//! Describing and changing the SCRAM credentials of users.

use bytes::Bytes;

use crate::error::ErrorCode;

structs! {
    struct DescribeUserScramCredentialsRequest {
        users: Option<Vec<ScramUserName>>,
    }

    struct ScramUserName {
        name: String,
    }

    struct DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    struct DescribeUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
        credential_infos: Vec<ScramCredentialInfo>,
    }

    struct ScramCredentialInfo {
        mechanism: i8,
        iterations: i32,
    }

    struct AlterUserScramCredentialsRequest {
        deletions: Vec<ScramCredentialDeletion>,
        upsertions: Vec<ScramCredentialUpsertion>,
    }

    struct ScramCredentialDeletion {
        name: String,
        mechanism: i8,
    }

    struct ScramCredentialUpsertion {
        name: String,
        mechanism: i8,
        iterations: i32,
        salt: Bytes,
        salted_password: Bytes,
    }

    struct AlterUserScramCredentialsResponse {
        throttle_time_ms: i32,
        results: Vec<AlterUserScramCredentialsResult>,
    }

    struct AlterUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
