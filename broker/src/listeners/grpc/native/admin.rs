//! The operator's calls over gRPC.

use futures_util::{StreamExt, TryStreamExt, stream};
use reentry_engine::{MessageList, Result};
use reentry_proto::v1::admin_server::Admin;
use reentry_proto::v1::{self, Empty};
use tonic::Request;

use super::Listener;
use super::convert::{respond, status};
use crate::listeners::grpc::calls::{CallResult, Responses};
use crate::listeners::grpc::link::Link;
use crate::listeners::portions::plain_size;
use crate::service::admin::Listing;

fn streamed<T: Send + 'static>(listing: Result<Listing<T>>) -> CallResult<Responses<T>> {
    respond(listing.map(|listing| listing.map_err(status).boxed()))
}

impl Listener {
    async fn list_page(&self, list: MessageList, request: Request<v1::ListRequest>) -> CallResult<v1::Page> {
        let link = Link::of(request.extensions()).clone();
        let page = self.caller(&request)?.list_messages(list, request.into_inner()).await.map_err(status)?;
        link.outflow().room_for(page.messages().map(plain_size).sum()).await?;
        respond(Ok(page.into_wire()))
    }
}

#[tonic::async_trait]
impl Admin for Listener {
    type ListTopicsStream = Responses<v1::Topic>;
    type ListGroupsStream = Responses<v1::Group>;
    type ListProducersStream = Responses<v1::RememberedProducer>;
    type ListJobsStream = Responses<v1::Job>;

    async fn set_topic(&self, request: Request<v1::SetTopicRequest>) -> CallResult<v1::Topic> {
        respond(self.caller(&request)?.set_topic(request.into_inner()).await)
    }

    async fn get_topic(&self, request: Request<v1::Name>) -> CallResult<v1::Topic> {
        respond(self.caller(&request)?.topic(&request.get_ref().name).await)
    }

    async fn list_topics(
        &self,
        request: Request<v1::ListTopicsRequest>,
    ) -> CallResult<Self::ListTopicsStream> {
        streamed(Ok(self.caller(&request)?.topics(request.into_inner())))
    }

    async fn delete_topic(&self, request: Request<v1::Name>) -> CallResult<Empty> {
        respond(self.caller(&request)?.delete_topic(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn set_group(&self, request: Request<v1::SetGroupRequest>) -> CallResult<v1::Group> {
        respond(self.caller(&request)?.set_group(request.into_inner()).await)
    }

    async fn get_group(&self, request: Request<v1::Name>) -> CallResult<v1::Group> {
        respond(self.caller(&request)?.group(&request.get_ref().name).await)
    }

    async fn list_groups(
        &self,
        request: Request<v1::ListGroupsRequest>,
    ) -> CallResult<Self::ListGroupsStream> {
        streamed(Ok(self.caller(&request)?.groups(request.into_inner())))
    }

    async fn reset_group(&self, request: Request<v1::ResetGroupRequest>) -> CallResult<v1::Group> {
        respond(self.caller(&request)?.reset_group(request.into_inner()).await)
    }

    async fn preview_reset(&self, request: Request<v1::ResetGroupRequest>) -> CallResult<v1::ResetPreview> {
        respond(self.caller(&request)?.preview_reset(request.into_inner()).await)
    }

    async fn delete_group(&self, request: Request<v1::Name>) -> CallResult<Empty> {
        respond(self.caller(&request)?.delete_group(&request.get_ref().name).await.map(|()| Empty {}))
    }

    async fn unsubscribe(&self, request: Request<v1::UnsubscribeRequest>) -> CallResult<v1::Group> {
        let v1::UnsubscribeRequest { group, topic } = request.get_ref();
        respond(self.caller(&request)?.unsubscribe_group(group, topic).await)
    }

    async fn list_producers(&self, request: Request<Empty>) -> CallResult<Self::ListProducersStream> {
        streamed(self.caller(&request)?.remembered_producers())
    }

    async fn list_retries(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Page> {
        self.list_page(MessageList::Waiting, request).await
    }

    async fn list_dead_letters(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Page> {
        self.list_page(MessageList::Dead, request).await
    }

    async fn count_retries(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Reasons> {
        respond(self.caller(&request)?.count_messages(MessageList::Waiting, request.into_inner()).await)
    }

    async fn count_dead_letters(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Reasons> {
        respond(self.caller(&request)?.count_messages(MessageList::Dead, request.into_inner()).await)
    }

    async fn list_timers(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Page> {
        self.list_page(MessageList::Timers, request).await
    }

    async fn list_transactions(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Page> {
        self.list_page(MessageList::Transactions, request).await
    }

    async fn count_timers(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Reasons> {
        respond(self.caller(&request)?.count_messages(MessageList::Timers, request.into_inner()).await)
    }

    async fn count_transactions(&self, request: Request<v1::ListRequest>) -> CallResult<v1::Reasons> {
        respond(self.caller(&request)?.count_messages(MessageList::Transactions, request.into_inner()).await)
    }

    async fn start_job(&self, request: Request<v1::StartJobRequest>) -> CallResult<v1::Job> {
        respond(self.caller(&request)?.start_job(request.into_inner()).await)
    }

    async fn get_job(&self, request: Request<v1::JobId>) -> CallResult<v1::Job> {
        respond(self.caller(&request)?.job(request.get_ref().id).await)
    }

    async fn list_jobs(&self, request: Request<Empty>) -> CallResult<Self::ListJobsStream> {
        streamed(self.caller(&request)?.jobs().await.map(|jobs| stream::iter(jobs).map(Ok).boxed()))
    }

    async fn cancel_job(&self, request: Request<v1::JobId>) -> CallResult<v1::Job> {
        respond(self.caller(&request)?.cancel_job(request.get_ref().id).await)
    }

    async fn find(&self, request: Request<v1::FindRequest>) -> CallResult<v1::Lives> {
        respond(self.caller(&request)?.find(request.into_inner()).await)
    }
}
