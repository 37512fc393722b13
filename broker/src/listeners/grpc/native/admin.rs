//! The operator's calls over gRPC.

use reentry_engine::{Failing, Result};
use reentry_proto::v1::admin_server::Admin;
use reentry_proto::v1::{self, Empty};
use tonic::Request;

use super::convert::answer;
use super::{Answer, Service};
use crate::listeners::grpc::Responses;

fn streamed<T: Send + 'static>(all: Result<Vec<T>>) -> Answer<Responses<T>> {
    answer(all.map(|all| -> Responses<T> { Box::pin(tokio_stream::iter(all.into_iter().map(Ok))) }))
}

#[tonic::async_trait]
impl Admin for Service {
    type ListTopicsStream = Responses<v1::Topic>;
    type ListGroupsStream = Responses<v1::Group>;
    type ListJobsStream = Responses<v1::Job>;

    async fn set_topic(&self, request: Request<v1::SetTopicRequest>) -> Answer<v1::Topic> {
        answer(self.caller(&request)?.set_topic(request.into_inner()).await)
    }

    async fn get_topic(&self, request: Request<v1::Name>) -> Answer<v1::Topic> {
        answer(self.caller(&request)?.topic(&request.get_ref().name).await)
    }

    async fn list_topics(&self, request: Request<Empty>) -> Answer<Self::ListTopicsStream> {
        streamed(self.caller(&request)?.topics().await)
    }

    async fn delete_topic(&self, request: Request<v1::Name>) -> Answer<Empty> {
        answer(self.caller(&request)?.delete_topic(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn set_group(&self, request: Request<v1::SetGroupRequest>) -> Answer<v1::Group> {
        answer(self.caller(&request)?.set_group(request.into_inner()).await)
    }

    async fn get_group(&self, request: Request<v1::Name>) -> Answer<v1::Group> {
        answer(self.caller(&request)?.group(&request.get_ref().name).await)
    }

    async fn list_groups(&self, request: Request<Empty>) -> Answer<Self::ListGroupsStream> {
        streamed(self.caller(&request)?.groups().await)
    }

    async fn reset_group(&self, request: Request<v1::ResetGroupRequest>) -> Answer<v1::Group> {
        answer(self.caller(&request)?.reset_group(request.into_inner()).await)
    }

    async fn delete_group(&self, request: Request<v1::Name>) -> Answer<Empty> {
        answer(self.caller(&request)?.delete_group(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn list_retries(&self, request: Request<v1::ListRequest>) -> Answer<v1::Page> {
        answer(self.caller(&request)?.list_failed(Failing::Waiting, request.into_inner()).await)
    }

    async fn list_dead_letters(&self, request: Request<v1::ListRequest>) -> Answer<v1::Page> {
        answer(self.caller(&request)?.list_failed(Failing::Dead, request.into_inner()).await)
    }

    async fn count_retries(&self, request: Request<v1::ListRequest>) -> Answer<v1::Reasons> {
        answer(self.caller(&request)?.count_failed(Failing::Waiting, request.into_inner()).await)
    }

    async fn count_dead_letters(&self, request: Request<v1::ListRequest>) -> Answer<v1::Reasons> {
        answer(self.caller(&request)?.count_failed(Failing::Dead, request.into_inner()).await)
    }

    async fn start_job(&self, request: Request<v1::StartJobRequest>) -> Answer<v1::Job> {
        answer(self.caller(&request)?.start_job(request.into_inner()).await)
    }

    async fn get_job(&self, request: Request<v1::JobId>) -> Answer<v1::Job> {
        answer(self.caller(&request)?.job(request.get_ref().id).await)
    }

    async fn list_jobs(&self, request: Request<Empty>) -> Answer<Self::ListJobsStream> {
        streamed(self.caller(&request)?.jobs().await)
    }

    async fn cancel_job(&self, request: Request<v1::JobId>) -> Answer<v1::Job> {
        answer(self.caller(&request)?.cancel_job(request.get_ref().id).await)
    }

    async fn find(&self, request: Request<v1::FindRequest>) -> Answer<v1::Lives> {
        answer(self.caller(&request)?.find(request.into_inner()).await)
    }
}
